# Prometheus rules. docs/operating.md says what to do about each.
# The chart puts its own job and namespace in each selector.
groups:
  - name: berth
    rules:
      - alert: BerthWorkUnsaved
        expr: max by (namespace, job) (berth_oldest_unsaved_work_seconds{job="berth"}) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A machine has been unable to save for over 5 minutes, and has the only copy of its edits.
      - alert: BerthWorkUnpushed
        expr: max by (namespace, job) (berth_oldest_unpushed_work_seconds{job="berth"}) > 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Work has waited in the database for over an hour without reaching the forge.
      - alert: BerthForgeRefusing
        expr: max by (namespace, job, code) (berth_projects_push_failing{job="berth"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pushes have failed with {{ $labels.code }} for 10 minutes.
      - alert: BerthCloseBlocked
        expr: max by (namespace, job) (berth_oldest_blocked_close_seconds{job="berth"}) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A close has been blocked for over 15 minutes, and its machine is kept.
      - alert: BerthPoolEmpty
        expr: >-
          max by (namespace, job) (berth_pool_ready{job="berth"}) == 0
          and max by (namespace, job) (berth_pool_target{job="berth"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The warm pool has been empty for 10 minutes, so projects start cold.
      - alert: BerthStoreDown
        expr: min by (namespace, job) (berth_store_up{job="berth"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica has not reached the database for 2 minutes.
      - alert: BerthArbiterUnreachable
        expr: min by (namespace, job) (berth_arbiter_reachable{job="berth"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica has not reached the arbiter for 2 minutes, so agents' edits and the API's writes are refused.
      - alert: BerthDown
        expr: absent(berth_store_up{job="berth"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica has been scraped for 5 minutes, so no other alert can fire.
