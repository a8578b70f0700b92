rule_files: [../../conf/prometheus/alerts.yml]
evaluation_interval: 1m

# Zone "bad" has each fault, and zone "good" comes near it.
tests:
  - interval: 1m
    input_series:
      - {series: 'bloom_blocklist_feed_age_seconds{zone="bad",source="drop"}', values: 10000+60x120}
      - {series: 'bloom_blocklist_feed_refresh_seconds{zone="bad",source="drop"}', values: 3600x120}
      - {series: 'bloom_blocklist_feed_age_seconds{zone="good",source="drop"}', values: 0+60x120}
      - {series: 'bloom_blocklist_feed_refresh_seconds{zone="good",source="drop"}', values: 3600x120}
      - {series: 'bloom_blocklist_feed_age_seconds{zone="good",source="file"}', values: 900000+60x120}
      - {series: 'bloom_blocklist_source_error{zone="bad",source="drop"}', values: 1x120}
      - {series: 'bloom_blocklist_source_error{zone="good",source="drop"}', values: 0x80 1x40}
      - {series: 'bloom_blocklist_kafka_lag_records{zone="bad"}', values: 0+1000x120}
      - {series: 'bloom_blocklist_kafka_lag_records{zone="good"}', values: 500x120}
      - {series: 'bloom_blocklist_kafka_missed_records{zone="bad"}', values: 1x120}
      - {series: 'bloom_blocklist_kafka_missed_records{zone="good"}', values: 0x120}
      - {series: 'bloom_blocklist_heartbeat_age_seconds{zone="bad"}', values: 0+60x120}
      - {series: 'bloom_blocklist_heartbeat_age_seconds{zone="good"}', values: 1x120}
      - {series: 'bloom_blocklist_source_digest{zone="bad",source="kafka",instance="a"}', values: 281474976710654x120}
      - {series: 'bloom_blocklist_source_digest{zone="bad",source="kafka",instance="b"}', values: 281474976710655x120}
      - {series: 'bloom_blocklist_source_digest{zone="good",source="kafka",instance="a"}', values: 1+1x120}
      - {series: 'bloom_blocklist_source_digest{zone="good",source="kafka",instance="b"}', values: 2+1x120}
      - {series: 'bloom_blocklist_ready{zone="bad",instance="a"}', values: 1x120}
      - {series: 'bloom_blocklist_ready{zone="bad",instance="b"}', values: 1x120}
      - {series: 'bloom_blocklist_ready{zone="good",instance="a"}', values: 1x120}
      - {series: 'bloom_blocklist_ready{zone="good",instance="b"}', values: 1x120}
      - {series: 'bloom_blocklist_filter_probes_total{zone="bad"}', values: 0+10000x120}
      - {series: 'bloom_blocklist_filter_hits_total{zone="bad"}', values: 0+200x120}
      - {series: 'bloom_blocklist_filter_false_positives_total{zone="bad"}', values: 0+150x120}
      - {series: 'bloom_blocklist_filter_probes_total{zone="good"}', values: 0+10000x120}
      - {series: 'bloom_blocklist_filter_hits_total{zone="good"}', values: 0+5000x120}
      - {series: 'bloom_blocklist_filter_false_positives_total{zone="good"}', values: 0+40x120}
      - {series: 'bloom_blocklist_checks_total{zone="bad",result="rejected"}', values: 0+60x90 6000+6000x30}
      - {series: 'bloom_blocklist_checks_total{zone="good",result="rejected"}', values: 0+6000x120}
      - {series: 'up{job="updater",instance="down",zone="bad"}', values: 1x60 0x60}
      - {series: 'bloom_blocklist_ready{job="updater",instance="down",zone="bad"}', values: 1x60}
      - {series: 'up{job="updater",instance="up",zone="good"}', values: 1x120}
      - {series: 'bloom_blocklist_ready{job="updater",instance="up",zone="good"}', values: 1x120}
      - {series: 'up{job="other",instance="down",zone="good"}', values: 0x120}
    promql_expr_test:
      - expr: count by (alertname, zone) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="BlocklistFeedStale",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistSourceFailing",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistKafkaLag",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistMissedRecords",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistUpdaterSilent",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistHostsDisagree",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistFalsePositivesHigh",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistRefusalsJump",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistUpdaterDown",zone="bad"}', value: 1}

  # Nothing is scraped at all.
  - interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BlocklistMetricsAbsent"}', value: 1}

  # Beside host a are a new host, one whose clock is in doubt, and another fleet. Only zone "held" is stalled.
  - interval: 1m
    input_series:
      - {series: 'bloom_blocklist_source_digest{job="one",instance="a",zone="edge",source="kafka"}', values: 0x20}
      - {series: 'bloom_blocklist_ready{job="one",instance="a",zone="edge"}', values: 1x20}
      - {series: 'bloom_blocklist_source_digest{job="one",instance="new",zone="edge",source="kafka"}', values: 1x20}
      - {series: 'bloom_blocklist_ready{job="one",instance="new",zone="edge"}', values: 0x20}
      - {series: 'bloom_blocklist_source_digest{job="one",instance="late",zone="edge",source="kafka"}', values: 2x20}
      - {series: 'bloom_blocklist_ready{job="one",instance="late",zone="edge"}', values: 1x20}
      - {series: 'bloom_blocklist_source_digest{job="two",instance="b",zone="edge",source="kafka"}', values: 3x20}
      - {series: 'bloom_blocklist_ready{job="two",instance="b",zone="edge"}', values: 1x20}
      - {series: 'bloom_blocklist_purge_delay_seconds{job="one",instance="late",zone="edge"}', values: 90000x20}
      - {series: 'bloom_blocklist_kafka_lag_records{zone="held",source="kafka"}', values: 2x20}
      - {series: 'bloom_blocklist_source_error{zone="held",source="kafka"}', values: 1x20}
      - {series: 'bloom_blocklist_kafka_lag_records{zone="edge",source="kafka"}', values: 2x20}
      - {series: 'bloom_blocklist_source_error{zone="edge",source="kafka"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, zone) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="BlocklistKafkaStalled",zone="held"}', value: 1}

  # Zone "bad" has each fault of rules and reports. Zone "good" had them long ago.
  - interval: 1m
    input_series:
      - {series: 'bloom_blocklist_dropped_reports_total{zone="bad"}', values: 0+5x90}
      - {series: 'bloom_blocklist_worker_dropped_reports_total{zone="away"}', values: 0+5x90}
      - {series: 'bloom_blocklist_rule_over_ceiling_total{zone="bad"}', values: 0+5x90}
      - {series: 'bloom_blocklist_unknown_rule_reports_total{zone="bad"}', values: 0+5x90}
      - {series: 'bloom_blocklist_unsent_bans{zone="bad"}', values: 3x90}
      - {series: 'bloom_blocklist_dropped_reports_total{zone="good"}', values: 5x90}
      - {series: 'bloom_blocklist_rule_over_ceiling_total{zone="good"}', values: 5x90}
      - {series: 'bloom_blocklist_unknown_rule_reports_total{zone="good"}', values: 5x90}
      - {series: 'bloom_blocklist_unsent_bans{zone="good"}', values: 3x20 0x70}
    promql_expr_test:
      - expr: count by (alertname, zone) (ALERTS{alertstate="firing",zone!=""})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="BlocklistReportsDropped",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistReportsDropped",zone="away"}', value: 1}
          - {labels: '{alertname="BlocklistRuleAtCeiling",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistRuleUnknown",zone="bad"}', value: 1}
          - {labels: '{alertname="BlocklistBansUnsent",zone="bad"}', value: 1}
