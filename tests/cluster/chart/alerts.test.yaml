# For `promtool test rules`. Each alert stays quiet through a short spell, and fires once, however many replicas report.
rule_files: [../../../charts/berth/files/alerts.yaml]
tests:
  - name: work unsaved
    interval: 1m
    input_series:
      - {series: 'berth_oldest_unsaved_work_seconds{job="berth",pod="a"}', values: 0+60x10 0x5}
      - {series: 'berth_oldest_unsaved_work_seconds{job="berth",pod="b"}', values: 0+60x10 0x5}
    alert_rule_test:
      - {alertname: BerthWorkUnsaved, eval_time: 6m}
      - alertname: BerthWorkUnsaved
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: berth, severity: critical}
            exp_annotations:
              summary: A machine has been unable to save for over 5 minutes, and has the only copy of its edits.
      - {alertname: BerthWorkUnsaved, eval_time: 11m}

  - name: work unpushed
    interval: 1m
    input_series:
      - {series: 'berth_oldest_unpushed_work_seconds{job="berth"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: BerthWorkUnpushed, eval_time: 60m}
      - alertname: BerthWorkUnpushed
        eval_time: 62m
        exp_alerts:
          - exp_labels: {job: berth, severity: warning}
            exp_annotations:
              summary: Work has waited in the database for over an hour without reaching the forge.

  - name: forge refusing
    interval: 1m
    input_series:
      - {series: 'berth_projects_push_failing{job="berth",code="forge_unauthorized"}', values: 3x15}
      - {series: 'berth_projects_push_failing{job="berth",code="forge_unavailable"}', values: 9x5 0x10}
    alert_rule_test:
      - {alertname: BerthForgeRefusing, eval_time: 9m}
      - alertname: BerthForgeRefusing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: berth, code: forge_unauthorized, severity: warning}
            exp_annotations:
              summary: Pushes have failed with forge_unauthorized for 10 minutes.

  - name: close blocked
    interval: 1m
    input_series:
      - {series: 'berth_oldest_blocked_close_seconds{job="berth"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: BerthCloseBlocked, eval_time: 15m}
      - alertname: BerthCloseBlocked
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: berth, severity: warning}
            exp_annotations:
              summary: A close has been blocked for over 15 minutes, and its machine is kept.

  - name: pool empty, unless it is turned off
    interval: 1m
    input_series:
      - {series: 'berth_pool_ready{job="berth",namespace="on"}', values: 2 0x15}
      - {series: 'berth_pool_target{job="berth",namespace="on"}', values: 2x16}
      - {series: 'berth_pool_ready{job="berth",namespace="off"}', values: 0x16}
      - {series: 'berth_pool_target{job="berth",namespace="off"}', values: 0x16}
    alert_rule_test:
      - {alertname: BerthPoolEmpty, eval_time: 10m}
      - alertname: BerthPoolEmpty
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: berth, namespace: "on", severity: warning}
            exp_annotations:
              summary: The warm pool has been empty for 10 minutes, so projects start cold.

  - name: store down for one replica, and then no replica at all
    interval: 1m
    input_series:
      - {series: 'berth_store_up{job="berth",pod="a"}', values: 1 0 1 0 0 0 0 stale}
      - {series: 'berth_store_up{job="berth",pod="b"}', values: 1x6 stale}
    alert_rule_test:
      - {alertname: BerthStoreDown, eval_time: 4m}
      - alertname: BerthStoreDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: berth, severity: critical}
            exp_annotations:
              summary: A replica has not reached the database for 2 minutes.
      - {alertname: BerthDown, eval_time: 11m}
      - alertname: BerthDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: berth, severity: critical}
            exp_annotations:
              summary: No replica has been scraped for 5 minutes, so no other alert can fire.

  - name: arbiter unreachable for a moment, and then for longer
    interval: 1m
    input_series:
      - {series: 'berth_arbiter_reachable{job="berth",pod="a"}', values: 1 0 1 0 0 0 0 1}
      - {series: 'berth_arbiter_reachable{job="berth",pod="b"}', values: 1 0 1 1 0 0 0 1}
    alert_rule_test:
      - {alertname: BerthArbiterUnreachable, eval_time: 4m}
      - alertname: BerthArbiterUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: berth, severity: critical}
            exp_annotations:
              summary: A replica has not reached the arbiter for 2 minutes, so agents' edits and the API's writes are refused.
      - {alertname: BerthArbiterUnreachable, eval_time: 7m}
