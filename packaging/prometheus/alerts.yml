# Prometheus alert rules for bloomd. Name this file under rule_files.
# Only BloomdDown depends on the job's name, which must start with "bloomd".
groups:
  - name: bloomd-node
    rules:
      - alert: BloomdDown
        expr: up{job=~"bloomd.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. It may be loading its data."

      - alert: BloomdRefusesWrites
        expr: bloomd_journal_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full or failing. /healthz has the reason."

      - alert: BloomdSnapshotsFail
        expr: bloomd_snapshot_last_ok == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write a snapshot, so its journal keeps growing."

      - alert: BloomdReloadFailed
        expr: bloomd_reload_last_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} still has its old certificates and users, and may not start again. Its log names the bad file."

      - alert: BloomdScriptsTimeOut
        expr: increase(bloomd_scripts_timed_out_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A script held up all clients of {{ $labels.instance }} until its time limit. The log says whose."

      - alert: BloomdMemoryNearLimit
        expr: bloomd_memory_used_bytes / (bloomd_memory_max_bytes > 0) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The filters of {{ $labels.instance }} take {{ $value | humanizePercentage }} of maxmemory."

      - alert: BloomdRefusesCommands
        expr: increase(bloomd_errors_total{code=~"OOM|MISCONF|CLUSTERDOWN|UNCERTAIN"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps answering {{ $labels.code }}."

      - alert: BloomdLoginsFail
        expr: rate(bloomd_errors_total{code="WRONGPASS"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Logins keep failing on {{ $labels.instance }}. ACL LOG shows whose."

      - alert: BloomdRejectsConnections
        expr: increase(bloomd_connections_rejected_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at maxclients or maxmemory-clients."

      - alert: BloomdClientsWaitForMemory
        expr: bloomd_client_memory_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} wait for memory. Raise maxmemory-clients."

  - name: bloomd-filters
    rules:
      - alert: BloomdFiltersFull
        expr: bloomd_filters_full > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Non-scaling filters on {{ $labels.instance }} refuse new items: {{ $value }}."

      - alert: BloomdFiltersNearlyFull
        expr: bloomd_filters_near_capacity{scaling="false"} - ignoring (scaling) bloomd_filters_full > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Non-scaling filters on {{ $labels.instance }} are 90% full: {{ $value }}."

      - alert: BloomdFiltersOvergrown
        expr: bloomd_filters_overgrown > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Filters on {{ $labels.instance }} have 10 times their capacity, which slows lookups: {{ $value }}."

  - name: bloomd-group
    rules:
      - alert: BloomdGroupHasNoLeader
        expr: max by (group_id) (bloomd_group_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group_id }} has no leader, and answers nothing."

      - alert: BloomdNodeNotServing
        expr: bloomd_group_serving == 0 and on (group_id) bloomd_group_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is cut off from its leader, or still catching up."

      # By the leader's view, or a node that is cut off would report all the others.
      - alert: BloomdMemberDown
        expr: max by (group_id, member) (bloomd_group_member_up and on (job, instance) bloomd_group_is_leader == 1) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} does not answer the leader of group {{ $labels.group_id }}."

      # A number of entries means little without the rate of writes, so this compares times.
      - alert: BloomdMemberLags
        expr: bloomd_group_applied_index < on (group_id) group_left () max by (group_id) (bloomd_group_applied_index offset 2m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks writes that its group had two minutes ago."

      - alert: BloomdFrequentElections
        expr: max by (group_id) (changes(bloomd_group_term[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group_id }} keeps holding elections. Check its network, its disks and --election-timeout."

  - name: bloomd-cluster
    rules:
      # By the leaders' view, or a node that is cut off would report all the other shards.
      - alert: BloomdSlotsUnserved
        expr: max by (job) (bloomd_cluster_slots_unserved and on (job, instance) bloomd_group_is_leader == 1) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} slots have no owner that answers. See bloomd cluster status."

      - alert: BloomdMoveStuck
        expr: max by (group_id) (bloomd_cluster_move_stalled_seconds) > 120
        labels: {severity: warning}
        annotations:
          summary: "A move of group {{ $labels.group_id }} has stood still for two minutes. See bloomd cluster status."
