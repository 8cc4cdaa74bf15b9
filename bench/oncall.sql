-- Fills an empty installation with a week of mail. The setting bench.messages says how much.
-- Of each thousand messages, 778 are sent, and 9 of those bounced. The newest tenth failed within the last hour, for
-- one cause. Another tenth lost their replies at a provider that dedupes, and wait for a retry.
SET search_path = outboxd;
SET work_mem = '512MB';
SELECT setseed(0);

INSERT INTO accounts (name, sender) SELECT 'account-' || n, 'desk@example.com' FROM generate_series(1, 19) n;
INSERT INTO providers (name) VALUES ('relay'), ('deduping');

CREATE TEMPORARY TABLE made AS
SELECT n, at, state, cause, lot, provider, covered_until, 'user' || n || '@example.org' AS address, md5('key' || n) AS key,
    CAST(lpad(to_hex(CAST(extract(epoch FROM at) * 1000 AS bigint)), 12, '0')
        || '7' || overlay(left(md5('id' || n), 19) PLACING '8' FROM 4) AS uuid) AS id,
    CAST(md5('notification' || n) AS uuid) AS notification_id,
    1 + CAST(floor(20 * random() ^ 3) AS int) AS account_id
FROM CAST(current_setting('bench.messages') AS int) total, generate_series(1, total) n,
LATERAL (SELECT n > total * 0.9 AS tonight, n % 900 AS lot) luck,
LATERAL (
    SELECT CASE WHEN tonight THEN now() - interval '2 minutes' - interval '55 minutes' * (total - n) / (total * 0.1)
        ELSE now() - interval '1 hour' - interval '167 hours' * (total * 0.9 - n) / (total * 0.9) END AS at,
    CASE WHEN tonight OR lot < 12 THEN 'failed' WHEN lot < 13 THEN 'held' WHEN lot < 16 THEN 'retrying'
        WHEN lot < 19 THEN 'queued' WHEN lot < 21 THEN 'cancelled' WHEN lot < 22 THEN 'expired'
        WHEN lot < 122 THEN 'retrying' ELSE 'sent' END AS state,
    CASE WHEN NOT tonight AND lot BETWEEN 22 AND 121 THEN now() + interval '12 hours' * (1 + random()) END AS covered_until
) fate,
LATERAL (
    SELECT CASE WHEN tonight THEN '554 5.7.1 Recipient address rejected: Access denied'
        WHEN state = 'failed' THEN (ARRAY['550 5.1.1 No such user', '552 5.2.2 Mailbox full', '554 5.7.1 Spam'])[1 + lot % 3]
        WHEN state = 'held' THEN 'outcome unknown: The connection closed before the reply'
        WHEN covered_until IS NOT NULL THEN 'The connection closed before the reply'
        WHEN state = 'retrying' THEN '451 4.7.1 Greylisted, try again later'
        WHEN state = 'cancelled' THEN 'cancelled by its sender'
        WHEN state = 'expired' THEN 'expired before it could be sent' END AS cause,
    CASE WHEN covered_until IS NULL THEN 'relay' ELSE 'deduping' END AS provider
) why;

INSERT INTO messages (
    id, notification_id, scope_id, accepted_at, send_at, account_id, size, priority, sensitive, key, sender, addresses, metadata
)
SELECT id, notification_id, account_id, at, CASE state WHEN 'queued' THEN now() + interval '1 day' END, account_id, 1200, 1,
    false, key, 'desk@example.com', ARRAY[address],
    CASE WHEN n % 2 = 0 THEN jsonb_build_object('order', CAST(n AS text), 'template', 'receipt') END
FROM made;

INSERT INTO receipts (scope_id, message_id, accepted_at, expires_at, key, fingerprint)
SELECT account_id, id, at, at + interval '8 days', key, '\x01' || sha256(CAST(key AS bytea)) FROM made;

INSERT INTO contents
SELECT id, json_build_object(
    'composer', 1, 'date', CAST(extract(epoch FROM at) AS bigint), 'sender', json_build_object('address', 'desk@example.com'),
    'subject', 'Ticket ' || n, 'to', json_build_array(json_build_object('address', address)),
    'text', repeat(E'Hello, your support message was received and we will reply soon.\n', 16)
) FROM made;

INSERT INTO audit (at, message_id, actor, action, detail)
SELECT at, id, 'key:' || md5('' || account_id), 'accept', jsonb_build_object('request_id', left(CAST(id AS text), 24) || left(key, 12))
FROM made;

INSERT INTO outcomes (message_id, changed_at, state, cause, provider, cancelled_by, recipients)
SELECT id, at, state, cause, provider, CASE state WHEN 'cancelled' THEN 'sender' END, jsonb_build_array(jsonb_strip_nulls(
    jsonb_build_object(
        'address', address, 'cause', cause,
        'state', CASE WHEN state IN ('held', 'retrying') THEN 'pending' WHEN state = 'sent' AND lot > 890 THEN 'bounced' ELSE state END,
        'doubts', CASE WHEN state = 'held' OR covered_until IS NOT NULL THEN
            jsonb_build_object(provider, jsonb_build_object('dedupe_key', notification_id, 'covered_until', covered_until))
        END
    )
)) FROM made WHERE state <> 'queued';

INSERT INTO outbox (message_id, due_at, account_id, size, priority, recipient_count, status, pinned_to, pinned_until)
SELECT id, now() + interval '6 hours' * (1 + random()), account_id, 1200, 1, 1, 'waiting',
    CASE WHEN covered_until IS NULL THEN '' ELSE provider END, covered_until
FROM made WHERE state IN ('queued', 'retrying');

-- One in twenty was put off once before its last attempt.
INSERT INTO attempts (
    message_id, claim_token, claimed_at, finished_at, duration_ms, lapsed, provider, result, reply, provider_message_id, recipients
)
SELECT id, gen_random_uuid(), at, at + interval '1 second' * try, 20, false, provider, result,
    CASE WHEN try = 1 THEN '451 4.3.0 Try later' ELSE coalesce(cause, '250 2.0.0 Ok: queued as Q' || n) END,
    CASE result WHEN 'sent' THEN 'Q' || n END, jsonb_build_array(jsonb_build_object('address', address, 'result', result))
FROM made, generate_series(CASE WHEN n % 20 = 0 THEN 1 ELSE 2 END, 2) try, LATERAL (
    SELECT CASE WHEN covered_until IS NOT NULL THEN 'unknown' WHEN try = 1 OR state = 'retrying' THEN 'deferred' WHEN state = 'sent' THEN 'sent'
        WHEN state = 'failed' THEN 'refused' WHEN state = 'held' THEN 'unknown' END AS result
) ending
WHERE state IN ('sent', 'failed', 'held', 'retrying');

UPDATE outcomes SET account_id = made.account_id, can_expire = made.state = 'expired', finished_at = at
FROM made WHERE id = message_id AND made.state IN ('sent', 'failed', 'expired') AND at > now() - interval '1 day';

INSERT INTO hourly_counts
SELECT date_trunc('hour', at), account_id, 'relay', count(*), count(*) FILTER (WHERE state = 'sent'), 0, 0, 0,
    count(*) FILTER (WHERE state = 'failed'), count(*) FILTER (WHERE state = 'expired'), 0
FROM made WHERE state NOT IN ('queued', 'retrying') GROUP BY 1, 2;

INSERT INTO suppressions (account_id, address, cause, cause_code, message_id)
SELECT m.account_id, m.addresses[1], 'no such mailbox', 'no_such_mailbox', m.id
FROM messages m JOIN outcomes ON message_id = m.id WHERE recipients @> '[{"state": "bounced"}]';
