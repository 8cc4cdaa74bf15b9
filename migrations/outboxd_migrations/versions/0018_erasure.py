"""The two functions that may change history: one erases a person, and one deletes an account.

They run with their owner's rights, so that no role needs UPDATE or DELETE on the tables. They hold no rules about what
to erase, only limits on what a caller can do.
"""

from alembic import op

revision = "0018"
down_revision = "0017"

# `changes` has each row's new values as JSON text, by ctid and column.
REDACT = r"""
CREATE FUNCTION redact(relation text, changes jsonb) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, outboxd, pg_temp AS $$
DECLARE
    allowed text := CASE relation
        WHEN 'accounts' THEN 'pause_reason'
        WHEN 'attempts' THEN 'reply, recipients, provider_message_id'
        WHEN 'audit' THEN 'reason, detail'
        WHEN 'breakers' THEN 'sender, state'
        WHEN 'credentials' THEN 'reply_to'
        WHEN 'message_id_headers' THEN 'header'
        WHEN 'messages' THEN 'key, sender, addresses, metadata'
        WHEN 'outcomes' THEN 'cause, recipients'
        WHEN 'previews' THEN 'document'
        WHEN 'providers' THEN 'pause_reason'
        WHEN 'receipts' THEN 'key'
        WHEN 'runs' THEN 'reason, selection, idempotency_key'
        WHEN 'scopes' THEN 'user_name'
        WHEN 'sources' THEN 'error, retry_reason, listed'
        WHEN 'suppressions' THEN 'cause'
        WHEN 'webhook_endpoints' THEN 'last_reply'
        WHEN 'webhook_events' THEN 'payload, last_reply'
        WHEN 'workers' THEN 'providers'
    END;
    markers text := '^null$|\{\}|\[erased(\x3a[0-9a-f]{64})?\]|erased-[0-9a-f]{8}@erased\.invalid';
    written bigint;
BEGIN
    IF allowed IS NULL OR NOT EXISTS (
        SELECT FROM audit WHERE message_id IS NULL AND action = 'person.erase' AND xmin = xid(pg_current_xact_id())
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = 'Only an audited erasure may rewrite history';
    END IF;
    -- A row is written only if each new value is the old one, with markers in place of some of it.
    EXECUTE format($update$
        UPDATE outboxd.%1$I t SET (%2$s) = (
            SELECT %2$s FROM jsonb_populate_record(t, (
                SELECT jsonb_object_agg(key, CAST(value AS jsonb)) FROM jsonb_each_text($1->CAST(t.ctid AS text))
            ))
        )
        WHERE ctid = ANY(ARRAY(SELECT CAST(jsonb_object_keys($1) AS tid))) AND true = ALL(
            SELECT CAST(to_jsonb(t)->given.key AS text)
                LIKE regexp_replace(regexp_replace(given.value, '[\\%%_]', '\\\&', 'g'), $2, '%%', 'g')
            FROM jsonb_each_text($1->CAST(t.ctid AS text)) given
        )
    $update$, relation, allowed) USING changes, markers;
    GET DIAGNOSTICS written = ROW_COUNT;
    RETURN written;
END $$;
REVOKE ALL ON FUNCTION redact FROM PUBLIC;
"""

# `link` is the column that ties the table's rows to their account. Rows of any other account are left alone.
PURGE = """
CREATE FUNCTION purge_account(account int, relation text, link text, versions tid[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, outboxd, pg_temp AS $$
DECLARE
    account_name text := (SELECT name FROM accounts WHERE id = account AND deleted_at IS NOT NULL);
    owner_of_row text := CASE
        WHEN link = 'account_id' THEN 't.account_id'
        WHEN link = 'scope_id' THEN '(SELECT account_id FROM scopes WHERE id = t.scope_id)'
        WHEN link = 'message_id' THEN '(SELECT account_id FROM messages WHERE id = t.message_id)'
        WHEN link = 'endpoint_id' THEN '(SELECT account_id FROM webhook_endpoints WHERE id = t.endpoint_id)'
        WHEN relation = 'accounts' THEN 't.id'
    END;
BEGIN
    IF account_name IS NULL OR NOT EXISTS (
        SELECT FROM audit WHERE message_id IS NULL AND action = 'account.delete'
            AND detail->'deleted_account_id' = to_jsonb(account)
    ) THEN
        RAISE insufficient_privilege USING MESSAGE = 'Only an audited deletion may remove an account''s history';
    END IF;
    EXECUTE format('DELETE FROM outboxd.%I t WHERE ctid = ANY($1) AND %s = $2', relation, owner_of_row)
        USING versions, account;
    -- What people did to the account keeps its actor, action and time.
    IF relation = 'accounts' THEN
        UPDATE audit SET reason = NULL, detail = jsonb_build_object('deleted_account', account_name)
        WHERE message_id IS NULL AND (detail->>'account' = account_name OR detail->'account_id' = to_jsonb(account));
    END IF;
END $$;
REVOKE ALL ON FUNCTION purge_account FROM PUBLIC;
"""


def upgrade() -> None:
    # Set while an account's data is being deleted. Its row goes last.
    op.execute("ALTER TABLE accounts ADD COLUMN deleted_at timestamptz")
    op.execute(REDACT)
    op.execute(PURGE)
