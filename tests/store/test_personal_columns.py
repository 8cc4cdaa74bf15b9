"""Every column that can hold text has a decision: erasure rewrites it, or there is a reason why it need not."""

from outboxd.store.people import places

LEFT_ALONE = {
    "erasure deletes the row, or has a statement of its own for it": """
        contents.document suppressions.address accounts.notify accounts.allowed_senders
    """,
    "it goes with the content, and has no address but those of its own message": "contents.event_replies",
    "erasure refuses an account's default sender": "accounts.sender",
    "a hash": """
        receipts.fingerprint runs.fingerprint previews.selection erased_addresses.hash event_signatures.digest
        credentials.secret_hash operators.secret_hash console_sessions.secret_hash sso_sessions.secret_hash
    """,
    "it says which operator acted, and nobody may erase that": """
        audit.actor runs.actor operators.name sso_sessions.subject sso_sessions.name sso_sessions.groups
    """,
    "a code, an ID or a count": """
        alembic_version.version_num accounts.if_unsure attempts.result audit.action event_signatures.signature
        jobs.kind messages.if_unsure messages.traceparent meters.name operators.role outbox.status outcomes.state
        outcomes.cause_code outcomes.cancelled_by outcomes.first_claims runs.action runs.changed runs.passed_over
        streams.priority suppressions.cause_code webhook_endpoints.state webhook_endpoints.types webhook_events.state
        webhook_events.type workers.version
    """,
    "the name of a provider, an account, a stream, a client or a machine": """
        accounts.name accounts.route attempts.provider breakers.provider count_changes.provider count_changes.stream
        credentials.name credentials.oauth_client credentials.source hourly_counts.provider hourly_counts.stream
        messages.stream oauth_clients.client_id oauth_clients.subject operators.accounts outbox.pinned_identity
        outbox.pinned_to outbox.provider outbox.provider_identity outbox.via outcomes.provider providers.name
        scopes.client sources.account sources.name sources.table_name streams.name streams.route suppressions.stream
        outbox.stream webhook_endpoints.name workers.name
    """,
    "a setting that an operator chose, or a fault in one": """
        accounts.cors_origins jobs.redis_error webhook_endpoints.url webhook_endpoints.secret
        webhook_endpoints.old_secret workers.allow_recipients
    """,
}


def test_every_text_column_has_a_decision(outbox):
    found = outbox.sql("""
        SELECT table_name || '.' || column_name AS name FROM information_schema.columns
        WHERE table_schema = 'outboxd' AND udt_name ~ '^_?(text|varchar|bpchar|json|jsonb|bytea)$'
    """)
    searched = (*places.ASKED_FOR, *places.HAPPENED, *places.OTHERS)
    rewritten = {f"{place.table}.{column}" for place in searched for column in place.columns}

    undecided = {row["name"] for row in found} - rewritten - set(" ".join(LEFT_ALONE.values()).split())

    assert undecided == set(), "Add each to store/people/places.py and to the function `redact`, or to LEFT_ALONE."
