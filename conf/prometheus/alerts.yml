groups:
  - name: bloom-blocklist
    rules:
      - alert: BlocklistFeedStale
        expr: bloom_blocklist_feed_age_seconds > 3 * bloom_blocklist_feed_refresh_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Feed {{ $labels.source }} has missed three refreshes; see bloom-blocklist status.

      - alert: BlocklistSourceFailing
        expr: bloom_blocklist_source_error == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Source {{ $labels.source }} has an error; see bloom-blocklist status.

      - alert: BlocklistKafkaLag
        expr: bloom_blocklist_kafka_lag_records > 10000 or bloom_blocklist_kafka_broker_silence_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Zone {{ $labels.zone }} is behind its topic, or cannot reach the brokers.

      # Lag that is small may still never end, as behind an open transaction.
      - alert: BlocklistKafkaStalled
        expr: bloom_blocklist_kafka_lag_records > 0 and bloom_blocklist_source_error == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Zone {{ $labels.zone }} cannot read new bans; see bloom-blocklist status.

      - alert: BlocklistMissedRecords
        expr: bloom_blocklist_kafka_missed_records == 1
        labels: {severity: critical}
        annotations:
          summary: Zone {{ $labels.zone }} may have missed records; run bloom-blocklist resync.

      - alert: BlocklistUpdaterSilent
        expr: bloom_blocklist_heartbeat_age_seconds > 60 or bloom_blocklist_map_attached == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No updater keeps zone {{ $labels.zone }}; nginx has its last list, or none.

      # The updater's other alerts all fall silent when it cannot be scraped. This fires for a
      # target that is down and had its metrics within a day, whatever the job is called.
      - alert: BlocklistUpdaterDown
        expr: up == 0 and on (job, instance) max_over_time(bloom_blocklist_ready[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The updater at {{ $labels.instance }} cannot be scraped; see its log.

      - alert: BlocklistMetricsAbsent
        expr: absent(bloom_blocklist_ready)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No updater is being scraped; set metrics_listen, and add it as a target.

      # Hosts are scraped at different moments, so only digests that have stood still are compared.
      # A host that is still reading the topic, or whose clock is in doubt, is left out. Each job is
      # taken to be one fleet.
      - alert: BlocklistHostsDisagree
        expr: |
          count by (job, zone) (count_values by (job, zone) ("digest",
            bloom_blocklist_source_digest{source="kafka"}
              and changes(bloom_blocklist_source_digest{source="kafka"}[2m]) == 0
              and on (job, instance, zone) bloom_blocklist_ready == 1
              unless on (job, instance, zone) bloom_blocklist_purge_delay_seconds > 0
          )) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Hosts hold different lists for zone {{ $labels.zone }}; compare bloom-blocklist status.

      - alert: BlocklistFalsePositivesHigh
        expr: |
          rate(bloom_blocklist_filter_false_positives_total[15m]) / (
            rate(bloom_blocklist_filter_probes_total[15m])
              - rate(bloom_blocklist_filter_hits_total[15m])
              + rate(bloom_blocklist_filter_false_positives_total[15m])
          ) > 0.01
          and rate(bloom_blocklist_filter_probes_total[15m]) > 10
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The filter of zone {{ $labels.zone }} has over 1% false positives; checks are slower, but still exact.

      - alert: BlocklistRefusalsJump
        expr: |
          sum by (zone) (rate(bloom_blocklist_checks_total{result="rejected"}[5m]))
            > 1 + 5 * sum by (zone) (rate(bloom_blocklist_checks_total{result="rejected"}[1h] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Refusals in zone {{ $labels.zone }} have jumped; it is an attack, or an entry that is too wide.

      - alert: BlocklistReportsDropped
        expr: |
          increase(bloom_blocklist_dropped_reports_total[10m]) > 0
            or increase(bloom_blocklist_worker_dropped_reports_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Reports of zone {{ $labels.zone }} were dropped, so bans may be missed; the updater is down, overloaded or out of the workers' reach.

      - alert: BlocklistRuleAtCeiling
        expr: increase(bloom_blocklist_rule_over_ceiling_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} is at max_bans_per_minute; it is a wide attack, or real users meet the rule.

      - alert: BlocklistRuleUnknown
        expr: increase(bloom_blocklist_unknown_rule_reports_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: nginx reports to a rule that zone {{ $labels.zone }} does not have; see bloom-blocklist status.

      - alert: BlocklistBansUnsent
        expr: bloom_blocklist_unsent_bans > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Bans of zone {{ $labels.zone }} have not reached Kafka, so they hold on one host only.
