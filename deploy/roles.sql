-- Least-privilege roles for outboxd. Run it as the schema's owner after every `outboxd migrate`:
--
--   psql "$OWNER_URL" --set ON_ERROR_STOP=1 --file deploy/roles.sql
--
-- It is one statement, so running processes never see a moment without their rights. Roles that do not exist are
-- created, which needs CREATEROLE, and have no password until you set one.
--
--   outboxd_api     outboxd api and smtp
--   outboxd_worker  outboxd worker, jobs and prune
--   outboxd_admin   outboxd admin, and the other commands but migrate
--
-- A source's role is in the application's database, so it is not made here. docs/sources.md gives its one GRANT.
--
-- Postgres demands UPDATE on some column of a row that is only locked. That is all that the API's and the
-- worker's UPDATE (created_at), the worker's UPDATE (used) and the admin's UPDATE (as_of) are for.
DO $$
DECLARE
    roles   text[] := ARRAY['outboxd_api', 'outboxd_worker', 'outboxd_admin'];
    role    text;
    rights  record;
    decided name[] := '{}';
    missed  text;
BEGIN
    FOREACH role IN ARRAY roles LOOP
        IF to_regrole(role) IS NULL THEN
            EXECUTE format('CREATE ROLE %I LOGIN', role);
        END IF;
        EXECUTE format('GRANT USAGE ON SCHEMA outboxd TO %I', role);
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA outboxd FROM %I', role);
    END LOOP;

    FOR rights IN SELECT * FROM (VALUES
        -- Table, then the rights of api, worker and admin.
        ('alembic_version', 'SELECT', 'SELECT', 'SELECT'),
        ('commit_probe', 'SELECT, UPDATE', 'SELECT, UPDATE', 'SELECT, UPDATE'),

        -- Callers
        ('accounts', 'SELECT', 'SELECT', 'SELECT, INSERT, UPDATE'),
        ('streams', 'SELECT', 'SELECT', 'SELECT, INSERT, UPDATE'),
        ('scopes', 'SELECT, INSERT', NULL, 'SELECT, INSERT'),
        ('credentials',
            'SELECT, INSERT, UPDATE (created_at)',
            'SELECT, UPDATE (created_at), DELETE',
            'SELECT, INSERT, UPDATE (revoked_at, expires_at, send_only)'),
        ('oauth_clients', 'SELECT', NULL, 'SELECT, INSERT, DELETE'),
        ('meters', 'SELECT, INSERT, UPDATE', 'SELECT, UPDATE (used), DELETE', NULL),
        ('sources', 'SELECT, INSERT, UPDATE', NULL, 'SELECT, DELETE'),

        -- What was accepted. Nobody can rewrite a receipt, a content or the audit trail; retention removes them.
        ('receipts', 'SELECT, INSERT', 'SELECT, UPDATE (fingerprint)', 'SELECT'),
        ('messages',
            'SELECT, INSERT, UPDATE (erased_at)',
            'SELECT, UPDATE (erased_at), DELETE',
            'SELECT, UPDATE (erased_at)'),
        ('contents',
            'SELECT (message_id, event_replies), INSERT, UPDATE (event_replies), DELETE',
            'SELECT, DELETE',
            'SELECT, DELETE'),
        ('message_id_headers', 'SELECT, INSERT', 'SELECT (message_id), DELETE', 'SELECT'),
        ('erasures', 'INSERT', 'SELECT, INSERT, DELETE', 'SELECT, INSERT'),
        ('audit', 'INSERT', 'SELECT (message_id), INSERT, DELETE', 'SELECT, INSERT'),

        -- Delivery
        ('outbox',
            'SELECT, INSERT, UPDATE, DELETE',
            'SELECT, INSERT, UPDATE, DELETE',
            'SELECT, INSERT, UPDATE, DELETE'),
        ('outcomes', 'SELECT, INSERT, UPDATE', 'SELECT, INSERT, UPDATE, DELETE', 'SELECT, INSERT, UPDATE'),
        ('attempts', 'SELECT', 'SELECT, INSERT, DELETE', 'SELECT'),
        ('suppressions', 'SELECT, INSERT, DELETE', 'SELECT, INSERT, DELETE', 'SELECT, INSERT, DELETE'),
        ('erased_addresses', 'SELECT', 'SELECT', 'SELECT, INSERT'),
        ('providers', NULL,
            'SELECT, INSERT, UPDATE (next_slot)',
            'SELECT, INSERT (name), UPDATE (paused_at, pause_reason, pause_version, resumed_at)'),
        ('breakers', NULL, 'SELECT, INSERT, UPDATE, DELETE', 'SELECT, UPDATE'),
        ('workers', NULL, 'SELECT, INSERT, UPDATE, DELETE', 'SELECT'),

        -- Statistics, and providers' events
        ('count_changes', 'INSERT', 'SELECT, INSERT, DELETE', 'SELECT, INSERT'),
        ('hourly_counts', NULL, 'SELECT, INSERT, UPDATE', 'SELECT'),
        ('event_signatures', 'SELECT, INSERT', 'SELECT, DELETE', NULL),

        -- On-call
        ('operators', NULL, NULL, 'SELECT, INSERT, UPDATE (revoked_at, accounts)'),
        ('console_sessions', NULL, NULL, 'SELECT, INSERT, DELETE'),
        ('sso_sessions', NULL, NULL, 'SELECT, INSERT, DELETE'),
        ('runs', NULL, 'SELECT (id, rate, next_turn_at, next_slot_at), UPDATE (next_turn_at, next_slot_at)',
            'SELECT, INSERT, UPDATE, DELETE'),
        ('replayed', NULL, NULL, 'SELECT, INSERT, UPDATE, DELETE'),
        ('previews', NULL, NULL, 'SELECT, INSERT, UPDATE (as_of), DELETE'),
        ('samples', NULL, NULL, 'SELECT, INSERT, UPDATE, DELETE'),

        -- Webhooks. The API cannot read an endpoint's URL or secret.
        ('webhook_endpoints',
            'SELECT (id, account_id, state, types)',
            'SELECT, UPDATE (state, last_reply)',
            'SELECT, INSERT, UPDATE (state, types, url, public_only, secret, old_secret, old_secret_until, last_reply)'),
        ('webhook_events', 'INSERT', 'SELECT, INSERT, UPDATE, DELETE', 'SELECT, INSERT, UPDATE'),
        ('jobs', NULL, 'SELECT, UPDATE', 'SELECT, INSERT, UPDATE, DELETE')
    ) decisions (relation, api, worker, admin) LOOP
        decided := decided || CAST(rights.relation AS name);
        EXECUTE (
            SELECT string_agg(format('GRANT %s ON outboxd.%I TO %I', privileges, rights.relation, grantee), '; ')
            FROM unnest(ARRAY[rights.api, rights.worker, rights.admin], roles) grants (privileges, grantee)
            WHERE privileges IS NOT NULL
        );
    END LOOP;

    -- These two change history with the owner's rights, and only for an erasure or a deletion in the audit trail.
    REVOKE ALL ON FUNCTION outboxd.redact, outboxd.purge_account FROM PUBLIC;
    EXECUTE format('GRANT EXECUTE ON FUNCTION outboxd.redact, outboxd.purge_account TO %I', roles[3]);

    SELECT string_agg(relname, ', ') INTO missed FROM pg_class
    WHERE relnamespace = 'outboxd'::regnamespace AND relkind IN ('r', 'p', 'v', 'm') AND relname <> ALL(decided);
    IF missed IS NOT NULL THEN
        RAISE 'roles.sql has no decision for: %', missed USING HINT = 'Use the file of the release that migrated.';
    END IF;
END $$;
