# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: A stuck source pages, and rejected rows warn
    interval: 1m
    input_series:
      - series: outboxd_findings{rule="source", level="critical"}
        values: 0x4 1x15
      - series: outboxd_findings{rule="rejected_rows", level="warning"}
        values: 0x4 1x15
    alert_rule_test:
      - {eval_time: 6m, alertname: OutboxdSourceStuck, exp_alerts: []}
      - eval_time: 8m
        alertname: OutboxdSourceStuck
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Rows in an application's table are not becoming messages.
              runbook_url: docs/runbook.md#source-stuck
      - {eval_time: 14m, alertname: OutboxdRejectedRows, exp_alerts: []}
      - eval_time: 16m
        alertname: OutboxdRejectedRows
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Rows in an application's table were rejected, and wait for a person.
              runbook_url: docs/runbook.md#rejected-rows

  - name: Old due mail pages, and a short queue does not
    interval: 1m
    input_series:
      - series: outboxd_oldest_due_seconds
        values: 200x9 600x10
    alert_rule_test:
      - {eval_time: 9m, alertname: OutboxdOldestDueMail, exp_alerts: []}
      - eval_time: 13m
        alertname: OutboxdOldestDueMail
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Mail has been due for 10m 0s.
              runbook_url: docs/runbook.md#oldest-due-mail

  - name: Held mail warns once a provider's event has had time to settle it, and failed mail does not
    interval: 1m
    input_series:
      - series: outboxd_unsent_messages{state="held"}
        values: 0x4 3x20
      - series: outboxd_unsent_messages{state="failed"}
        values: 50x25
    alert_rule_test:
      - {eval_time: 12m, alertname: OutboxdHeldMail, exp_alerts: []}
      - eval_time: 16m
        alertname: OutboxdHeldMail
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 3 messages may or may not have gone, and wait for a person.
              runbook_url: docs/runbook.md#held-mail

  - name: A provider that stays down pages once for two admins, and a blip or a pause does not
    interval: 1m
    input_series:
      - series: outboxd_provider_state{provider="main", state="backing_off", instance="a"}
        values: 1 1 0x4 1x10
      - series: outboxd_provider_state{provider="main", state="backing_off", instance="b"}
        values: 1 1 0x4 1x10
      - series: outboxd_provider_state{provider="backup", state="paused"}
        values: 1x17
    alert_rule_test:
      - {eval_time: 6m, alertname: OutboxdProviderDown, exp_alerts: []}
      - eval_time: 13m
        alertname: OutboxdProviderDown
        exp_alerts:
          - exp_labels: {severity: critical, provider: main}
            exp_annotations:
              summary: Workers are backing off from main.
              runbook_url: docs/runbook.md#provider-down

  - name: No worker pages, and a restart does not
    interval: 1m
    input_series:
      - series: outboxd_workers
        values: 2 0 2 2 0x5
    alert_rule_test:
      - {eval_time: 1m, alertname: OutboxdNoWorker, exp_alerts: []}
      - eval_time: 6m
        alertname: OutboxdNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is running.
              runbook_url: docs/runbook.md#no-worker

  - name: A paused sender warns
    interval: 1m
    input_series:
      - series: outboxd_paused_senders
        values: 0x4 1x5
    alert_rule_test:
      - {eval_time: 4m, alertname: OutboxdSenderPaused, exp_alerts: []}
      - eval_time: 8m
        alertname: OutboxdSenderPaused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A provider keeps refusing a sender, whose mail is parked.
              runbook_url: docs/runbook.md#sender-paused

  - name: Mail with nowhere to go pages, and mail that fails over does not
    interval: 1m
    input_series:
      - series: outboxd_findings{rule="sender", level="warning"}
        values: 1x9
      - series: outboxd_findings{rule="nothing_sent", level="critical"}
        values: 0x4 1x5
      - series: outboxd_findings{rule="no_provider", level="critical"}
        values: 0x4 1x5
    alert_rule_test:
      - {eval_time: 4m, alertname: OutboxdNothingSent, exp_alerts: []}
      - eval_time: 8m
        alertname: OutboxdNothingSent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Mail is not getting through, and has nowhere else to go.
              runbook_url: docs/runbook.md#nothing-sent
      - eval_time: 8m
        alertname: OutboxdNoProvider
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Mail waits for a provider that no worker has.
              runbook_url: docs/runbook.md#no-provider

  - name: A surge of refusals pages, and the usual bounces do not
    interval: 1m
    input_series:
      - series: outboxd_attempts_total{provider="main", result="sent"}
        values: 0+100x30
      - series: outboxd_attempts_total{provider="main", result="refused"}
        values: 0+5x15 175+100x14
    alert_rule_test:
      - {eval_time: 15m, alertname: OutboxdMailRefused, exp_alerts: []}
      - eval_time: 25m
        alertname: OutboxdMailRefused
        exp_alerts:
          - exp_labels: {severity: critical, provider: main}
            exp_annotations:
              summary: main refuses more than a fifth of the mail.
              runbook_url: docs/runbook.md#mail-refused

  - name: A database that is away pages
    interval: 1m
    input_series:
      - series: outboxd_database_up
        values: 1x4 0x5
    alert_rule_test:
      - {eval_time: 4m, alertname: OutboxdNoMetrics, exp_alerts: []}
      - eval_time: 8m
        alertname: OutboxdNoMetrics
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No admin process can read the database, so the other alerts are blind.
              runbook_url: docs/runbook.md#no-metrics

  - name: An admin process that is gone pages
    interval: 1m
    input_series:
      - series: outboxd_database_up
        values: 1x4 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: OutboxdNoMetrics, exp_alerts: []}
      - eval_time: 8m
        alertname: OutboxdNoMetrics
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No admin process can read the database, so the other alerts are blind.
              runbook_url: docs/runbook.md#no-metrics

  - name: Each finding of status fires its own alert, at its own level, once it has lasted
    interval: 1m
    input_series:
      - series: outboxd_findings{rule="expired", level="critical"}
        values: 0x1 1x3 0x30
      - series: outboxd_findings{rule="bounced", level="critical"}
        values: 0x6 1x3 0x30
      - series: outboxd_findings{rule="complained", level="warning"}
        values: 0x11 1x3 0x30
      - series: outboxd_findings{rule="webhooks_overdue", level="critical"}
        values: 0x16 1x3 0x30
      - series: outboxd_findings{rule="endpoint_failing", level="warning"}
        values: 0x21 1x3 0x30
      - series: outboxd_findings{rule="redis_bypassed", level="warning"}
        values: 0x26 1x3 0x30
    alert_rule_test:
      - {eval_time: 3m, alertname: OutboxdMailExpiring, exp_alerts: []}
      - eval_time: 4m
        alertname: OutboxdMailExpiring
        exp_alerts:
          - exp_labels: {severity: critical, level: critical}
            exp_annotations:
              summary: An account's mail is expiring before it can be sent.
              runbook_url: docs/runbook.md#mail-expiring
      - {eval_time: 8m, alertname: OutboxdMailBouncing, exp_alerts: []}
      - eval_time: 9m
        alertname: OutboxdMailBouncing
        exp_alerts:
          - exp_labels: {severity: critical, level: critical}
            exp_annotations:
              summary: An unusual share of an account's mail is bouncing.
              runbook_url: docs/runbook.md#mail-bouncing
      - {eval_time: 13m, alertname: OutboxdSpamComplaints, exp_alerts: []}
      - eval_time: 14m
        alertname: OutboxdSpamComplaints
        exp_alerts:
          - exp_labels: {severity: warning, level: warning}
            exp_annotations:
              summary: An account's recipients are reporting its mail as spam.
              runbook_url: docs/runbook.md#spam-complaints
      - {eval_time: 18m, alertname: OutboxdWebhooksOverdue, exp_alerts: []}
      - eval_time: 19m
        alertname: OutboxdWebhooksOverdue
        exp_alerts:
          - exp_labels: {severity: critical, level: critical}
            exp_annotations:
              summary: Webhooks are over five minutes late.
              runbook_url: docs/runbook.md#webhooks-overdue
      - {eval_time: 23m, alertname: OutboxdEndpointFailing, exp_alerts: []}
      - eval_time: 24m
        alertname: OutboxdEndpointFailing
        exp_alerts:
          - exp_labels: {severity: warning, level: warning}
            exp_annotations:
              summary: A webhook endpoint keeps failing.
              runbook_url: docs/runbook.md#endpoint-failing
      - {eval_time: 28m, alertname: OutboxdRedisBypassed, exp_alerts: []}
      - eval_time: 29m
        alertname: OutboxdRedisBypassed
        exp_alerts:
          - exp_labels: {severity: warning, level: warning}
            exp_annotations:
              summary: Redis cannot carry jobs, so each process runs its own.
              runbook_url: docs/runbook.md#redis-bypassed

  - name: A database that cannot commit pages
    interval: 1m
    input_series:
      - series: outboxd_findings{rule="database", level="critical"}
        values: 0x4 1x5
    alert_rule_test:
      - {eval_time: 4m, alertname: OutboxdCannotCommit, exp_alerts: []}
      - eval_time: 8m
        alertname: OutboxdCannotCommit
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Postgres cannot commit, so no mail is accepted or sent.
              runbook_url: docs/runbook.md#cannot-commit
