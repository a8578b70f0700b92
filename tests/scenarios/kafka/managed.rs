//! A broker as managed services run it: logins with OIDC, and a policy on new topics.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bloom_blocklist::clock;
use serde_json::{Value, json};

use crate::harness::*;

const TOKEN_LIFETIME_SECONDS: u64 = 6;

#[test]
fn oidc_logs_every_client_in_and_create_topic_copes_with_a_policy() {
    let (broker, port) = managed_broker();
    let provider = Provider::start();
    let site = |topic: &str, secret: &str| {
        Site::new(&format!(
            "[zones.edge.kafka]\nbrokers = '127.0.0.1:{port}'\ntopic = '{topic}'
             [zones.edge.kafka.properties]
             'security.protocol' = 'sasl_plaintext'
             'sasl.mechanism' = 'OAUTHBEARER'
             'sasl.oauthbearer.method' = 'oidc'
             'sasl.oauthbearer.token.endpoint.url' = '{}'
             'sasl.oauthbearer.client.id' = 'edge'
             'sasl.oauthbearer.client.secret' = '{secret}'
             'sasl.oauthbearer.scope' = 'kafka'
             'sasl.oauthbearer.extensions' = 'logicalCluster=lkc-1'",
            provider.url
        ))
    };
    let stranger = site("managed", "WRONG");
    let _stranger_updater = stranger.start();
    let edge = site("managed", "hush");

    edge.ok("test-config");
    assert_eq!(provider.issued.load(Ordering::SeqCst), 0);

    let refusal = edge.cli("create-topic --partitions 5").error();
    assert_has(&refusal, "the broker refuses a topic with partitions 5");
    assert_has(&refusal, "Policy");
    let created = edge.ok("create-topic");
    assert_has(&created, "created topic");
    assert_has(&created, "the broker refuses segment.ms");
    let settings = broker.tool("TopicCommand", &["--describe", "--topic", "managed"], "");
    assert_has(&settings, "cleanup.policy=compact");
    assert_has(&settings, "delete.retention.ms=604800000");

    let _updater = edge.start();
    edge.ok("add --kafka /first /second");
    edge.await_list(&["/first", "/second"]);
    // The broker ends a session with its token, so from now on only new tokens work.
    let first_tokens_end = clock::now() + TOKEN_LIFETIME_SECONDS + 1;
    let issued = provider.issued.load(Ordering::SeqCst);

    eventually("the refusal shows", || {
        stranger.error_of("kafka").contains("cannot get a token")
    });
    let error = stranger.cli("add --kafka /no").error();
    assert_has(&error, "invalid_client");
    assert!(!(error + &stranger.log() + &stranger.ok("status")).contains("WRONG"));

    eventually("the first tokens have expired", || {
        clock::now() > first_tokens_end
    });
    assert!(provider.issued.load(Ordering::SeqCst) > issued);
    site("managed", "hush").ok("remove --kafka /first");
    edge.await_list(&["/second"]);
    eventually("it is healthy", || edge.status()["healthy"] == true);
}

#[test]
fn a_mechanism_that_cannot_work_fails_the_configuration_test() {
    for (mechanism, cause) in [
        ("OAUTHBEARER", "needs a source of tokens"),
        ("AWS_MSK_IAM", "Unsupported SASL mechanism"),
        ("GSSAPI", "GSSAPI"),
    ] {
        let site = Site::new(&format!(
            "[zones.edge.kafka]\nbrokers = '127.0.0.1:1'\ntopic = 't'
             properties = {{ 'security.protocol' = 'sasl_ssl', 'sasl.mechanism' = '{mechanism}' }}"
        ));
        assert_has(&site.cli("test-config").error(), cause);
    }
    let site = Site::new(
        "[zones.edge.kafka]\nbrokers = '127.0.0.1:1'\ntopic = 't'
         properties = { 'sasl.oauthbearer.metadata.authentication.type' = 'any' }",
    );
    assert_has(
        &site.cli("test-config").error(),
        "is not supported; use a client id",
    );
}

/// A running broker, and the port on which it takes tokens. It checks their claims, but no signature.
fn managed_broker() -> (Broker, u16) {
    let mut broker = Broker::new();
    let port = free_port();
    let mut javac = Command::new("java");
    javac
        .args([
            "-XX:TieredStopAtLevel=1",
            "-m",
            "jdk.compiler/com.sun.tools.javac.Main",
        ])
        .args(["-proc:none", "-cp", &jar("kafka-clients"), "-d"])
        .arg(broker.home.path("classes"))
        .arg(format!("{ROOT}/tests/data/TopicPolicy.java"));
    run(&mut javac, b"").ok();
    broker.home.write(
        "extra.properties",
        format!(
            "listeners=PLAINTEXT://{},CONTROLLER://127.0.0.1:@CONTROLLER@,OIDC://127.0.0.1:{port}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OIDC:SASL_PLAINTEXT
             sasl.enabled.mechanisms=OAUTHBEARER
             listener.name.oidc.oauthbearer.sasl.jaas.config=\
               org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
               unsecuredLoginStringClaim_sub=\"broker\" unsecuredValidatorRequiredScope=\"kafka\";
             connections.max.reauth.ms=3600000
             create.topic.policy.class.name=TopicPolicy\n",
            broker.address()
        ),
    );
    broker.resume();
    (broker, port)
}

fn jar(name: &str) -> String {
    let jars = std::fs::read_dir(format!("{ROOT}/target/kafka/lib")).unwrap();
    let mut jars = jars.map(|jar| jar.unwrap());
    let found = jars.find(|jar| jar.file_name().to_string_lossy().starts_with(name));
    found.unwrap().path().display().to_string()
}

/// An OIDC provider's token endpoint, for the client `edge` with the secret `hush`.
struct Provider {
    url: String,
    issued: Arc<AtomicUsize>,
}

impl Provider {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/token", listener.local_addr().unwrap());
        let issued = Arc::new(AtomicUsize::new(0));
        let counter = issued.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().take(1000).flatten() {
                if Self::serve(&client).unwrap_or(false) {
                    counter.fetch_add(1, Ordering::SeqCst);
                }
            }
        });
        Self { url, issued }
    }

    /// Answers one request, and says whether it gave a token.
    fn serve(mut client: &TcpStream) -> std::io::Result<bool> {
        let mut request = BufReader::new(client);
        let mut head = String::new();
        while request.read_line(&mut head)? > "\r\n".len() {}
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("Content-Length: "));
        let length = length.map_or(0, |length| length.parse().unwrap());
        let mut form = String::new();
        request.take(length).read_to_string(&mut form)?;

        let is_granted = head.contains("Authorization: Basic ZWRnZTpodXNo\r\n")
            && form == "grant_type=client_credentials&scope=kafka";
        let (status, body) = if is_granted {
            ("200 OK", json!({"access_token": Self::token()}))
        } else {
            ("401 Unauthorized", json!({"error": "invalid_client"}))
        };
        write!(
            client,
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{body}"
        )?;
        Ok(is_granted)
    }

    /// An unsigned JSON Web Token.
    fn token() -> String {
        let encode = |part: Value| {
            let mut base64 = Command::new("basenc");
            let text = run(
                base64.args(["--base64url", "-w0"]),
                part.to_string().as_bytes(),
            )
            .ok();
            text.trim_end_matches('=').to_owned()
        };
        let expires = clock::now() + TOKEN_LIFETIME_SECONDS;
        let claims = json!({"sub": "edge", "scope": "kafka", "exp": expires});
        format!("{}.{}.", encode(json!({"alg": "none"})), encode(claims))
    }
}
