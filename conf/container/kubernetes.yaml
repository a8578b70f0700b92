# nginx with the updater as a sidecar (Kubernetes 1.29 or later), both from the Dockerfile's image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: edge
data:
  config.toml: |
    group = "nginx"
    metrics_listen = "0.0.0.0:9469"

    [zones.edge.kafka]
    brokers = "kafka:9092"
    topic = "blocklist"
  nginx.conf: |
    load_module modules/ngx_http_bloom_blocklist_module.so;
    user nginx;
    events {}
    http {
        bloom_blocklist_zone edge;
        bloom_blocklist edge;
        server {
            listen 80;
            root /usr/share/nginx/html;
        }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edge
spec:
  replicas: 2
  selector:
    matchLabels: {app: edge}
  template:
    metadata:
      labels: {app: edge}
    spec:
      securityContext:
        fsGroup: 101 # nginx, in the official image
      initContainers:
        - name: updater
          image: nginx-bloom:0.1.0
          command: [bloom-blocklist, run]
          restartPolicy: Always # makes it a sidecar
          securityContext:
            runAsUser: 10001
            runAsGroup: 101
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          # nginx starts once there is a map, and the pod gets traffic once the list is whole.
          startupProbe:
            exec: {command: [bloom-blocklist, status]}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /ready, port: 9469}
            periodSeconds: 2
          volumeMounts:
            - {name: config, mountPath: /etc/bloom-blocklist}
            - {name: maps, mountPath: /run/bloom-blocklist}
            - {name: state, mountPath: /var/lib/bloom-blocklist}
      containers:
        - name: nginx
          image: nginx-bloom:0.1.0
          ports:
            - containerPort: 80
          volumeMounts:
            - {name: config, mountPath: /etc/nginx/nginx.conf, subPath: nginx.conf}
            - {name: maps, mountPath: /run/bloom-blocklist, readOnly: true}
      volumes:
        - name: config
          configMap: {name: edge}
        - name: maps
          emptyDir: {medium: Memory}
        # A new pod builds its list from the topic.
        - name: state
          emptyDir: {}
