# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="bloomd", instance="a"}', values: 1 0x9}
      - {series: 'up{job="bloomd", instance="b"}', values: 1 0 1x8}
      - {series: 'up{job="other", instance="c"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: BloomdDown, exp_alerts: []}
      - eval_time: 3m
        alertname: BloomdDown
        exp_alerts:
          - exp_labels: {severity: critical, job: bloomd, instance: a}
            exp_annotations: {summary: "a does not answer. It may be loading its data."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_journal_writable{job="bloomd", instance="a"}', values: 1 0x9}
      - {series: 'bloomd_journal_writable{job="bloomd", instance="b"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: BloomdRefusesWrites, exp_alerts: []}
      - eval_time: 2m
        alertname: BloomdRefusesWrites
        exp_alerts:
          - exp_labels: {severity: critical, job: bloomd, instance: a}
            exp_annotations: {summary: "The disk of a is full or failing. /healthz has the reason."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_snapshot_last_ok{job="bloomd", instance="a"}', values: 0x20}
      - {series: 'bloomd_snapshot_last_ok{job="bloomd", instance="b"}', values: 0x5 1x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: BloomdSnapshotsFail
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a}
            exp_annotations: {summary: "a cannot write a snapshot, so its journal keeps growing."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_reload_last_ok{job="bloomd", instance="a"}', values: 1 0x9}
      - {series: 'bloomd_reload_last_ok{job="bloomd", instance="b"}', values: 1 0 0 1x7}
      - {series: 'bloomd_scripts_timed_out_total{job="bloomd", instance="a"}', values: 0 0 1x20}
      - {series: 'bloomd_scripts_timed_out_total{job="bloomd", instance="b"}', values: 3x22}
    alert_rule_test:
      - eval_time: 6m
        alertname: BloomdReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a}
            exp_annotations: {summary: "a still has its old certificates and users, and may not start again. Its log names the bad file."}
      - eval_time: 3m
        alertname: BloomdScriptsTimeOut
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a}
            exp_annotations: {summary: "A script held up all clients of a until its time limit. The log says whose."}
      - {eval_time: 15m, alertname: BloomdScriptsTimeOut, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'bloomd_memory_used_bytes{job="bloomd", instance="a"}', values: 95x20}
      - {series: 'bloomd_memory_used_bytes{job="bloomd", instance="b"}', values: 80x20}
      - {series: 'bloomd_memory_used_bytes{job="bloomd", instance="unlimited"}', values: 95x20}
      - {series: 'bloomd_memory_max_bytes{job="bloomd", instance="a"}', values: 100x20}
      - {series: 'bloomd_memory_max_bytes{job="bloomd", instance="b"}', values: 100x20}
      - {series: 'bloomd_memory_max_bytes{job="bloomd", instance="unlimited"}', values: 0x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: BloomdMemoryNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a}
            exp_annotations: {summary: "The filters of a take 95% of maxmemory."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_errors_total{job="bloomd", instance="a", code="OOM"}', values: 0+5x20}
      - {series: 'bloomd_errors_total{job="bloomd", instance="a", code="ERR"}', values: 0+5x20}
      - {series: 'bloomd_errors_total{job="bloomd", instance="one-failover", code="UNCERTAIN"}', values: 0 0 0 500x17}
    alert_rule_test:
      - eval_time: 7m
        alertname: BloomdRefusesCommands
        exp_alerts:
          - exp_labels: {severity: critical, job: bloomd, instance: a, code: OOM}
            exp_annotations: {summary: "a keeps answering OOM."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_errors_total{job="bloomd", instance="a", code="WRONGPASS"}', values: 0+60x20}
      - {series: 'bloomd_errors_total{job="bloomd", instance="b", code="WRONGPASS"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: BloomdLoginsFail
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a, code: WRONGPASS}
            exp_annotations: {summary: "Logins keep failing on a. ACL LOG shows whose."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_connections_rejected_total{job="bloomd", instance="a"}', values: 0 0 3x20}
      - {series: 'bloomd_connections_rejected_total{job="bloomd", instance="restarted"}', values: 7 7 0x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: BloomdRejectsConnections
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a}
            exp_annotations: {summary: "a is at maxclients or maxmemory-clients."}
      - {eval_time: 10m, alertname: BloomdRejectsConnections, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'bloomd_client_memory_waiting{job="bloomd", instance="a"}', values: 2x10}
      - {series: 'bloomd_client_memory_waiting{job="bloomd", instance="b"}', values: 0 0 0 0 2 2 0}
    alert_rule_test:
      - eval_time: 5m
        alertname: BloomdClientsWaitForMemory
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a}
            exp_annotations: {summary: "Clients of a wait for memory. Raise maxmemory-clients."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_filters_full{job="bloomd", instance="a"}', values: 2x10}
      - {series: 'bloomd_filters_full{job="bloomd", instance="b"}', values: 0x10}
    alert_rule_test:
      - eval_time: 1m
        alertname: BloomdFiltersFull
        exp_alerts:
          - exp_labels: {severity: critical, job: bloomd, instance: a}
            exp_annotations: {summary: "Non-scaling filters on a refuse new items: 2."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_filters_near_capacity{job="bloomd", instance="a", scaling="false"}', values: 3x20}
      - {series: 'bloomd_filters_full{job="bloomd", instance="a"}', values: 1x20}
      - {series: 'bloomd_filters_near_capacity{job="bloomd", instance="b", scaling="false"}', values: 1x20}
      - {series: 'bloomd_filters_near_capacity{job="bloomd", instance="b", scaling="true"}', values: 9x20}
      - {series: 'bloomd_filters_full{job="bloomd", instance="b"}', values: 1x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: BloomdFiltersNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a}
            exp_annotations: {summary: "Non-scaling filters on a are 90% full: 2."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_filters_overgrown{job="bloomd", instance="a"}', values: 4x70}
      - {series: 'bloomd_filters_overgrown{job="bloomd", instance="b"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 30m, alertname: BloomdFiltersOvergrown, exp_alerts: []}
      - eval_time: 1h
        alertname: BloomdFiltersOvergrown
        exp_alerts:
          - exp_labels: {severity: info, job: bloomd, instance: a}
            exp_annotations: {summary: "Filters on a have 10 times their capacity, which slows lookups: 4."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_group_has_leader{job="bloomd", instance="a", group_id="g"}', values: 1 0x9}
      - {series: 'bloomd_group_has_leader{job="bloomd", instance="b", group_id="g"}', values: 1x4 0x5}
      - {series: 'bloomd_group_has_leader{job="bloomd", instance="c", group_id="other"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: BloomdGroupHasNoLeader, exp_alerts: []}
      - eval_time: 6m
        alertname: BloomdGroupHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, group_id: g}
            exp_annotations: {summary: "Group g has no leader, and answers nothing."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_group_serving{job="bloomd", instance="a", group_id="g"}', values: 0x10}
      - {series: 'bloomd_group_serving{job="bloomd", instance="b", group_id="g"}', values: 1x10}
      - {series: 'bloomd_group_is_leader{job="bloomd", instance="b", group_id="g"}', values: 1x10}
      - {series: 'bloomd_group_serving{job="bloomd", instance="c", group_id="leaderless"}', values: 0x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: BloomdNodeNotServing
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a, group_id: g}
            exp_annotations: {summary: "a is cut off from its leader, or still catching up."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_group_is_leader{job="bloomd", instance="a", group_id="g"}', values: 1x10}
      - {series: 'bloomd_group_member_up{job="bloomd", instance="a", group_id="g", member="b:7000"}', values: 1x10}
      - {series: 'bloomd_group_member_up{job="bloomd", instance="a", group_id="g", member="c:7000"}', values: 0x10}
      - {series: 'bloomd_group_is_leader{job="bloomd", instance="c", group_id="g"}', values: 0x10}
      - {series: 'bloomd_group_member_up{job="bloomd", instance="c", group_id="g", member="a:7000"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: BloomdMemberDown, exp_alerts: []}
      - eval_time: 2m
        alertname: BloomdMemberDown
        exp_alerts:
          - exp_labels: {severity: warning, group_id: g, member: "c:7000"}
            exp_annotations: {summary: "Member c:7000 does not answer the leader of group g."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_group_applied_index{job="bloomd", instance="a", group_id="g"}', values: 0+1000x20}
      - {series: 'bloomd_group_applied_index{job="bloomd", instance="b", group_id="g"}', values: 1000+60000x20}
      - {series: 'bloomd_group_applied_index{job="bloomd", instance="c", group_id="g"}', values: 0+60000x20}
      - {series: 'bloomd_group_applied_index{job="bloomd", instance="d", group_id="idle"}', values: 5x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: BloomdMemberLags
        exp_alerts:
          - exp_labels: {severity: warning, job: bloomd, instance: a, group_id: g}
            exp_annotations: {summary: "a lacks writes that its group had two minutes ago."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_group_term{job="bloomd", instance="a", group_id="g"}', values: 1+1x20}
      - {series: 'bloomd_group_term{job="bloomd", instance="b", group_id="upgraded"}', values: 1 2 3 4x17}
    alert_rule_test:
      - {eval_time: 4m, alertname: BloomdFrequentElections, exp_alerts: []}
      - eval_time: 10m
        alertname: BloomdFrequentElections
        exp_alerts:
          - exp_labels: {severity: warning, group_id: g}
            exp_annotations: {summary: "Group g keeps holding elections. Check its network, its disks and --election-timeout."}

  - interval: 1m
    input_series:
      - {series: 'bloomd_group_is_leader{job="bloomd", instance="a", group_id="g"}', values: 1x9}
      - {series: 'bloomd_group_is_leader{job="bloomd", instance="b", group_id="g"}', values: 0x9}
      - {series: 'bloomd_cluster_slots_unserved{job="bloomd", instance="a", group_id="g"}', values: 0x3 100x5}
      - {series: 'bloomd_cluster_slots_unserved{job="bloomd", instance="b", group_id="g"}', values: 8192x9}
      - {series: 'bloomd_cluster_move_stalled_seconds{job="bloomd", instance="a", group_id="g"}', values: 0+30x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: BloomdSlotsUnserved, exp_alerts: []}
      - {eval_time: 4m, alertname: BloomdMoveStuck, exp_alerts: []}
      - eval_time: 6m
        alertname: BloomdSlotsUnserved
        exp_alerts:
          - exp_labels: {severity: critical, job: bloomd}
            exp_annotations: {summary: "100 slots have no owner that answers. See bloomd cluster status."}
      - eval_time: 6m
        alertname: BloomdMoveStuck
        exp_alerts:
          - exp_labels: {severity: warning, group_id: g}
            exp_annotations: {summary: "A move of group g has stood still for two minutes. See bloomd cluster status."}
