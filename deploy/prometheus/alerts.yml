# Example rules for one cluster that is scraped as the job "artifactd".
groups:
  - name: artifactd
    rules:
      - alert: ArtifactdNodeDown
        expr: up{job="artifactd"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer scrapes."}
      - alert: ArtifactdNoLeader
        # Not "== 0": without a quorum a node cannot check Prometheus's token, so the series ends.
        expr: absent(artifactd_is_leader{job="artifactd"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "There is no leader, so writes fail and workers compile alone."}
      - alert: ArtifactdPeerCutOff
        expr: artifactd_peer_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The leader cannot reach {{ $labels.peer }}."}
      - alert: ArtifactdFrequentElections
        expr: max by (job) (changes(artifactd_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations: {summary: "The leader keeps changing. Look for a slow disk or network."}
      - alert: ArtifactdReplicationLag
        expr: artifactd_replication_lag_entries > 10000
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.peer }} is far behind the leader."}
      - alert: ArtifactdDiskNearlyFull
        expr: artifactd_disk_free_bytes / artifactd_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has under 10% of its disk free. Lower --max-size or run gc."}
      - alert: ArtifactdBlobsLacking
        expr: artifactd_blobs_lacking > 0 and on (instance) increase(artifactd_blob_fetches_total[10m]) == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot fetch blobs that it lacks. Run artifactctl verify."}
      - alert: ArtifactdDamageRepaired
        expr: increase(artifactd_blob_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} replaced a damaged blob. Check its disk."}
      - alert: ArtifactdBucketDown
        expr: artifactd_bucket_up == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot use its bucket, and refuses large writes."}
      - alert: ArtifactdIndexNotSaved
        expr: artifactd_bucket_unsaved_seconds > 3600
        labels: {severity: warning}
        annotations: {summary: "The index in the bucket is over an hour old."}
      - alert: ArtifactdServerErrors
        expr: |
          sum by (job) (rate(artifactd_request_duration_seconds_count{status=~"5..", route!="GET /readyz"}[5m]))
            / sum by (job) (rate(artifactd_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of requests fail."}
      - alert: ArtifactdLowHitRate
        expr: |
          sum by (client) (increase(artifactd_misses_total[1h])) > 100
            and sum by (client) (increase(artifactd_misses_total[1h])) > sum by (client) (increase(artifactd_hits_total[1h]))
        for: 1h
        labels: {severity: info}
        annotations: {summary: "{{ $labels.client }} misses more than it hits."}
