//! TLS, mutual TLS, SASL and ACLs, with real handshakes.

use crate::harness::*;

#[test]
fn each_way_to_authenticate_works_with_the_least_acls_and_each_failure_is_put_in_words() {
    let mut broker = Broker::new();
    let certify = |name: &str| {
        let request = format!(
            "openssl req -newkey rsa:2048 -nodes -keyout {name}.key -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        );
        format!(
            "{request} | openssl x509 -req -CA ca.pem -CAkey ca.key -copy_extensions copy -out {name}.pem"
        )
    };
    let authority =
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=authority";
    broker
        .home
        .shell(&format!(
            "set -e; {authority}; {}; {}; cat broker.key broker.pem > both.pem",
            certify("broker"),
            certify("edge")
        ))
        .ok();
    let home = broker.home.path("").display().to_string();
    let tls = free_port();
    let mutual = free_port();
    let sasl = free_port();
    let jaas = |module: &str, users: &str| {
        format!("sasl.jaas.config=org.apache.kafka.common.security.{module} required {users};")
    };
    broker.home.write(
        "extra.properties",
        format!(
            "listeners=PLAINTEXT://{},CONTROLLER://127.0.0.1:@CONTROLLER@,TLS://127.0.0.1:{tls},MUTUAL://127.0.0.1:{mutual},SASL://127.0.0.1:{sasl}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL
             ssl.keystore.type=PEM\n ssl.keystore.location={home}both.pem\n ssl.truststore.type=PEM\n ssl.truststore.location={home}ca.pem
             listener.name.mutual.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
             listener.name.sasl.plain.{}\n listener.name.sasl.scram-sha-512.{}
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n super.users=User:ANONYMOUS\n",
            broker.address(),
            jaas("plain.PlainLoginModule", r#"user_reader="hush" user_writer="hush" user_stranger="hush""#),
            jaas("scram.ScramLoginModule", ""),
        ),
    );
    broker.resume();
    broker.create_topic("guarded", 1, &[]);
    let scram = [
        "--alter",
        "--entity-type",
        "users",
        "--entity-name",
        "reader",
        "--add-config",
        "SCRAM-SHA-512=[password=hush]",
    ];
    broker.tool("kafka.admin.ConfigCommand", &scram, "");
    let allow = |users: &[&str], operation: &str| {
        let principals = users.iter().flat_map(|user| ["--allow-principal", user]);
        broker.tool(
            "AclCommand",
            &principals
                .chain(["--add", "--topic", "guarded", "--operation", operation])
                .collect::<Vec<_>>(),
            "",
        );
    };
    allow(&["User:reader", "User:CN=edge"], "Read");
    allow(&["User:writer"], "Write");

    let site = |port: u16, properties: &str| {
        let site = Site::new(&format!(
            "[zones.edge.kafka]\nbrokers = '127.0.0.1:{port}'\ntopic = 'guarded'\n[zones.edge.kafka.properties]\n{properties}"
        ));
        site.write("password", "hush\n");
        site
    };
    let trusting = |protocol: &str| {
        format!("'security.protocol' = '{protocol}'\n'ssl.ca.location' = '{home}ca.pem'\n")
    };
    let login = |mechanism: &str, user: &str, password: &str| {
        site(
            sasl,
            &format!(
                "{}'sasl.mechanism' = '{mechanism}'\n'sasl.username' = '{user}'\n'sasl.password' = {password}",
                trusting("sasl_ssl")
            ),
        )
    };
    let from_file = "{ file = 'password' }";
    login("PLAIN", "writer", from_file).ok("add --kafka /secured");
    assert_has(
        &login("PLAIN", "reader", from_file)
            .cli("add --kafka /no")
            .error(),
        "allows Write",
    );
    assert_has(
        &login("PLAIN", "writer", from_file)
            .cli("remove --kafka /secured")
            .error(),
        "allows Read",
    );

    let certificate = format!(
        "'ssl.certificate.location' = '{home}edge.pem'\n'ssl.key.location' = '{home}edge.key'"
    );
    let cases = [
        (site(tls, &trusting("ssl")), ""),
        (site(mutual, &(trusting("ssl") + &certificate)), ""),
        (login("PLAIN", "reader", from_file), ""),
        (
            login("SCRAM-SHA-512", "reader", "{ env = 'KAFKA_PASSWORD' }"),
            "",
        ),
        (login("PLAIN", "reader", "'WRONG'"), "authentication failed"),
        (
            login("SCRAM-SHA-512", "reader", "'WRONG'"),
            "authentication failed",
        ),
        (login("PLAIN", "stranger", from_file), "not authorized"),
        (login("PLAIN", "writer", from_file), "allows Read"),
        (site(tls, "'security.protocol' = 'ssl'"), "certificate"),
        (site(mutual, &trusting("ssl")), "certificate"),
    ];
    let _updaters = cases
        .each_ref()
        .map(|(site, _)| site.start_with(site.command(&["run"]).env("KAFKA_PASSWORD", "hush")));
    for (site, complaint) in &cases {
        eventually(complaint, || {
            site.error_of("kafka").contains(complaint)
                && site.status()["healthy"] == complaint.is_empty()
        });
        site.await_list(if complaint.is_empty() {
            &["/secured"]
        } else {
            &[]
        });
        assert!(
            ["hush", "WRONG"]
                .iter()
                .all(|secret| !(site.log() + &site.ok("status")).contains(secret))
        );
    }
    // The writer may not read the topic, so it can learn the keys only from the updater.
    let (follower, _) = &cases[2];
    let as_writer = follower.read("config.toml").replace("'reader'", "'writer'");
    follower.write("writer.toml", as_writer);
    follower.ok("-c writer.toml add --kafka --ttl 1h /brief");
    assert_has(
        &follower.ok("-c writer.toml remove --kafka /brief"),
        "removed the block",
    );

    allow(&["User:stranger", "User:writer"], "Read");
    for (site, _) in &cases[6..8] {
        site.await_list(&["/secured"]);
    }
}
