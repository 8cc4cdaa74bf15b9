# Prometheus alert rules for one installation. Scrape the metrics port of admin, api and every worker.
# Put the address at which your team reads docs/ in front of each runbook_url.
groups:
  - name: outboxd
    rules:
      - alert: OutboxdOldestDueMail
        expr: max(outboxd_oldest_due_seconds) > 300
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Mail has been due for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#oldest-due-mail

      - alert: OutboxdHeldMail
        expr: max(outboxd_unsent_messages{state="held"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} messages may or may not have gone, and wait for a person."
          runbook_url: docs/runbook.md#held-mail

      - alert: OutboxdProviderDown
        expr: max by (provider) (outboxd_provider_state{state="backing_off"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Workers are backing off from {{ $labels.provider }}."
          runbook_url: docs/runbook.md#provider-down

      - alert: OutboxdNoWorker
        expr: max(outboxd_workers) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No worker is running."
          runbook_url: docs/runbook.md#no-worker

      - alert: OutboxdSenderPaused
        expr: max(outboxd_paused_senders) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "A provider keeps refusing a sender, whose mail is parked."
          runbook_url: docs/runbook.md#sender-paused

      - alert: OutboxdNothingSent
        expr: max(outboxd_findings{rule=~"nothing_sent|sender|provider", level="critical"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Mail is not getting through, and has nowhere else to go."
          runbook_url: docs/runbook.md#nothing-sent

      - alert: OutboxdNoProvider
        expr: max(outboxd_findings{rule="no_provider"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Mail waits for a provider that no worker has."
          runbook_url: docs/runbook.md#no-provider

      - alert: OutboxdMailRefused
        expr: >-
          sum by (provider) (increase(outboxd_attempts_total{result="refused"}[10m])) > 20
          and sum by (provider) (rate(outboxd_attempts_total{result="refused"}[10m]))
            / sum by (provider) (rate(outboxd_attempts_total[10m])) > 0.2
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.provider }} refuses more than a fifth of the mail."
          runbook_url: docs/runbook.md#mail-refused

      - alert: OutboxdCannotCommit
        expr: max(outboxd_findings{rule="database"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Postgres cannot commit, so no mail is accepted or sent."
          runbook_url: docs/runbook.md#cannot-commit

      - alert: OutboxdSourceStuck
        expr: max(outboxd_findings{rule="source", level="critical"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Rows in an application's table are not becoming messages."
          runbook_url: docs/runbook.md#source-stuck

      - alert: OutboxdRejectedRows
        expr: max(outboxd_findings{rule="rejected_rows"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Rows in an application's table were rejected, and wait for a person."
          runbook_url: docs/runbook.md#rejected-rows

      - alert: OutboxdNoMetrics
        expr: absent(outboxd_database_up == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No admin process can read the database, so the other alerts are blind."
          runbook_url: docs/runbook.md#no-metrics

  # These follow the rules of `outboxd status`, which also give the severity.
  - name: outboxd-outcomes
    rules:
      - alert: OutboxdMailExpiring
        expr: max by (level) (outboxd_findings{rule="expired"}) > 0
        for: 2m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "An account's mail is expiring before it can be sent."
          runbook_url: docs/runbook.md#mail-expiring

      - alert: OutboxdMailBouncing
        expr: max by (level) (outboxd_findings{rule="bounced"}) > 0
        for: 2m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "An unusual share of an account's mail is bouncing."
          runbook_url: docs/runbook.md#mail-bouncing

      - alert: OutboxdSpamComplaints
        expr: max by (level) (outboxd_findings{rule="complained"}) > 0
        for: 2m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "An account's recipients are reporting its mail as spam."
          runbook_url: docs/runbook.md#spam-complaints

      - alert: OutboxdWebhooksOverdue
        expr: max by (level) (outboxd_findings{rule="webhooks_overdue"}) > 0
        for: 2m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "Webhooks are over five minutes late."
          runbook_url: docs/runbook.md#webhooks-overdue

      - alert: OutboxdEndpointFailing
        expr: max by (level) (outboxd_findings{rule="endpoint_failing"}) > 0
        for: 2m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "A webhook endpoint keeps failing."
          runbook_url: docs/runbook.md#endpoint-failing

      - alert: OutboxdRedisBypassed
        expr: max by (level) (outboxd_findings{rule="redis_bypassed"}) > 0
        for: 2m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "Redis cannot carry jobs, so each process runs its own."
          runbook_url: docs/runbook.md#redis-bypassed
