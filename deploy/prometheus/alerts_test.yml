# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="artifactd",instance="a"}', values: 1x150}
      - {series: 'artifactd_is_leader{job="artifactd",instance="a"}', values: 1x150}
      - {series: 'artifactd_peer_up{peer="b"}', values: 1x150}
      - {series: 'artifactd_raft_term{job="artifactd"}', values: 2x150}
      - {series: 'artifactd_replication_lag_entries{peer="b"}', values: 30x150}
      - {series: 'artifactd_disk_free_bytes{instance="a"}', values: 50x150}
      - {series: 'artifactd_disk_size_bytes{instance="a"}', values: 100x150}
      - {series: 'artifactd_blobs_lacking{instance="a"}', values: 3x150}
      - {series: 'artifactd_blob_fetches_total{instance="a"}', values: 0+9x150}
      - {series: 'artifactd_blob_repairs_total{instance="a"}', values: 1x150}
      - {series: 'artifactd_bucket_up{instance="a"}', values: 1x150}
      - {series: 'artifactd_bucket_unsaved_seconds{instance="a"}', values: 60x150}
      - {series: 'artifactd_request_duration_seconds_count{job="artifactd",route="GET /cache/",status="200"}', values: 0+100x150}
      - {series: 'artifactd_request_duration_seconds_count{job="artifactd",route="PUT /cache/",status="503"}', values: 0+1x150}
      - {series: 'artifactd_hits_total{client="worker"}', values: 0+90x150}
      - {series: 'artifactd_misses_total{client="worker",reason="guards"}', values: 0+10x150}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 150m
        exp_samples: []
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="artifactd",instance="a"}', values: 0x150}
      - {series: 'artifactd_is_leader{job="artifactd",instance="a"}', values: 0x150}
      - {series: 'artifactd_peer_up{peer="b"}', values: 0x150}
      - {series: 'artifactd_raft_term{job="artifactd"}', values: 2+1x150}
      - {series: 'artifactd_replication_lag_entries{peer="b"}', values: 50000x150}
      - {series: 'artifactd_disk_free_bytes{instance="a"}', values: 5x150}
      - {series: 'artifactd_disk_size_bytes{instance="a"}', values: 100x150}
      - {series: 'artifactd_blobs_lacking{instance="a"}', values: 3x150}
      - {series: 'artifactd_blob_fetches_total{instance="a"}', values: 9x150}
      - {series: 'artifactd_blob_repairs_total{instance="a"}', values: 0x120 1x30}
      - {series: 'artifactd_bucket_up{instance="a"}', values: 0x150}
      - {series: 'artifactd_bucket_unsaved_seconds{instance="a"}', values: 0+60x150}
      - {series: 'artifactd_request_duration_seconds_count{job="artifactd",route="GET /cache/",status="200"}', values: 0+100x150}
      - {series: 'artifactd_request_duration_seconds_count{job="artifactd",route="PUT /cache/",status="503"}', values: 0+50x150}
      - {series: 'artifactd_hits_total{client="worker"}', values: 0+1x150}
      - {series: 'artifactd_misses_total{client="worker",reason="guards"}', values: 0+10x150}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 150m
        exp_samples:
          - {labels: '{alertname="ArtifactdNodeDown"}', value: 1}
          - {labels: '{alertname="ArtifactdNoLeader"}', value: 1}
          - {labels: '{alertname="ArtifactdPeerCutOff"}', value: 1}
          - {labels: '{alertname="ArtifactdFrequentElections"}', value: 1}
          - {labels: '{alertname="ArtifactdReplicationLag"}', value: 1}
          - {labels: '{alertname="ArtifactdDiskNearlyFull"}', value: 1}
          - {labels: '{alertname="ArtifactdBlobsLacking"}', value: 1}
          - {labels: '{alertname="ArtifactdDamageRepaired"}', value: 1}
          - {labels: '{alertname="ArtifactdBucketDown"}', value: 1}
          - {labels: '{alertname="ArtifactdIndexNotSaved"}', value: 1}
          - {labels: '{alertname="ArtifactdServerErrors"}', value: 1}
          - {labels: '{alertname="ArtifactdLowHitRate"}', value: 1}
  - name: a lost quorum is critical even if it stops the scrapes
    interval: 1m
    input_series:
      - {series: 'up{job="artifactd",instance="a"}', values: 1x4 0x5}
      - {series: 'artifactd_is_leader{job="artifactd",instance="a"}', values: 1x4 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="ArtifactdNoLeader"}', value: 1}
