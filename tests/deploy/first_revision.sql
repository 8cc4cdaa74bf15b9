-- Rows as the code of schema revision 0001 wrote them, dumped by pg_dump. Never bring this file up to date.
INSERT INTO outboxd.accounts OVERRIDING SYSTEM VALUE VALUES
    (1, 'acme', 'f6191176-fc0a-4e04-a530-27fced04d71c', 'desk@example.com', '{}', '{team@example.com}', '{}', NULL, NULL, NULL, NULL, '2025-01-02 13:14:19+00');
INSERT INTO outboxd.attempts VALUES
    ('01a2d689-6bca-7897-ab74-bd50516a598f', '01a2d689-6c06-7153-93f6-f8e62fe1be50', '2025-01-02 13:14:20+00', '2025-01-02 13:14:20+00', NULL, false, 'main', 'sent', 'sent', NULL, '[{"result": "sent", "address": "sent@example.org"}]'),
    ('01a2d689-6c87-795e-a621-a75eb30ecc5b', '01a2d689-6cd2-7b1c-b260-8ae5af9d6f64', '2025-01-02 13:14:20+00', '2025-01-02 13:14:20+00', NULL, false, 'main', 'refused', 'refused', NULL, '[{"result": "refused", "address": "failed@example.org"}]'),
    ('01a2d689-6d62-7d85-ba18-1d19624064d6', '01a2d689-6dba-79b9-ab13-5d7ab0fbbc54', '2025-01-02 13:14:20+00', '2025-01-02 13:14:20+00', NULL, false, 'main', 'unknown', 'unknown', NULL, '[{"result": "unknown", "address": "held@example.org"}]'),
    ('01a2d689-6e07-7213-8307-974b147cbbc3', '01a2d689-6e47-705e-8ec7-435fe9afd118', '2025-01-02 13:14:20+00', '2025-01-02 13:14:20+00', NULL, false, 'main', 'deferred', 'deferred', NULL, '[{"result": "deferred", "address": "retrying@example.org"}]');
INSERT INTO outboxd.audit OVERRIDING SYSTEM VALUE VALUES
    (1, '2025-01-02 13:14:19+00', '01a2d689-6bca-7897-ab74-bd50516a598f', 'key:5a6a4d88-e033-4fe3-836d-4667ae3a433e', 'accept', NULL, '{"request_id": "request"}'),
    (2, '2025-01-02 13:14:20+00', '01a2d689-6c87-795e-a621-a75eb30ecc5b', 'key:5a6a4d88-e033-4fe3-836d-4667ae3a433e', 'accept', NULL, '{"request_id": "request"}'),
    (3, '2025-01-02 13:14:20+00', '01a2d689-6d62-7d85-ba18-1d19624064d6', 'key:5a6a4d88-e033-4fe3-836d-4667ae3a433e', 'accept', NULL, '{"request_id": "request"}'),
    (4, '2025-01-02 13:14:20+00', '01a2d689-6e07-7213-8307-974b147cbbc3', 'key:5a6a4d88-e033-4fe3-836d-4667ae3a433e', 'accept', NULL, '{"request_id": "request"}'),
    (5, '2025-01-02 13:14:20+00', '01a2d689-6e80-75f8-b0c5-2e962b320a5e', 'key:5a6a4d88-e033-4fe3-836d-4667ae3a433e', 'accept', NULL, '{"request_id": "request"}'),
    (6, '2025-01-02 13:14:20+00', '01a2d689-6ec8-7270-a3c3-7baea3bbda38', 'key:5a6a4d88-e033-4fe3-836d-4667ae3a433e', 'accept', NULL, '{"request_id": "request"}');
INSERT INTO outboxd.contents VALUES
    ('01a2d689-6bca-7897-ab74-bd50516a598f', '{"composer":1,"date":1798895659,"sender":{"address":"desk@example.com"},"subject":"New message","text":"Hello","to":[{"address":"sent@example.org"}]}'),
    ('01a2d689-6c87-795e-a621-a75eb30ecc5b', '{"composer":1,"date":1798895660,"sender":{"address":"desk@example.com"},"subject":"New message","text":"Hello","to":[{"address":"failed@example.org"}]}'),
    ('01a2d689-6d62-7d85-ba18-1d19624064d6', '{"composer":1,"date":1798895660,"sender":{"address":"desk@example.com"},"subject":"New message","text":"Hello","to":[{"address":"held@example.org"}]}'),
    ('01a2d689-6e07-7213-8307-974b147cbbc3', '{"composer":1,"date":1798895660,"sender":{"address":"desk@example.com"},"subject":"New message","text":"Hello","to":[{"address":"retrying@example.org"}]}'),
    ('01a2d689-6e80-75f8-b0c5-2e962b320a5e', '{"composer":1,"date":1798895660,"sender":{"address":"desk@example.com"},"subject":"New message","text":"Hello","to":[{"address":"sending@example.org"}]}'),
    ('01a2d689-6ec8-7270-a3c3-7baea3bbda38', '{"composer":1,"date":1798895660,"sender":{"address":"desk@example.com"},"subject":"New message","text":"Hello","to":[{"address":"queued@example.org"}]}');
INSERT INTO outboxd.scopes OVERRIDING SYSTEM VALUE VALUES
    (1, 1, 'default', '');
INSERT INTO outboxd.credentials VALUES
    ('5a6a4d88-e033-4fe3-836d-4667ae3a433e', '\xf0a52a6ff76efbd29e6f3f77c9fb4c8f4d025c4e5bbd06a36b811e3df5d6ae7d', 1, NULL, NULL, '2025-01-02 13:14:19+00', NULL, NULL);
INSERT INTO outboxd.messages VALUES
    ('01a2d689-6bca-7897-ab74-bd50516a598f', 'efa49cf1-c634-8d59-9a4a-c3a99eaf5c1f', 1, '2025-01-02 13:14:19+00', NULL, NULL, NULL, 1, 149, 1, false, NULL, 'first-revision-sent', 'desk@example.com', '{sent@example.org}', NULL),
    ('01a2d689-6c87-795e-a621-a75eb30ecc5b', 'e59c7b42-51b7-8ece-be0d-a37f2fdb8fb5', 1, '2025-01-02 13:14:20+00', NULL, NULL, NULL, 1, 151, 1, false, NULL, 'first-revision-failed', 'desk@example.com', '{failed@example.org}', NULL),
    ('01a2d689-6d62-7d85-ba18-1d19624064d6', '5de43e64-abfa-8182-b176-03d778dcd2a2', 1, '2025-01-02 13:14:20+00', NULL, NULL, NULL, 1, 149, 1, false, 'hold', 'first-revision-held', 'desk@example.com', '{held@example.org}', NULL),
    ('01a2d689-6e07-7213-8307-974b147cbbc3', 'd78323ab-d20e-87ac-a395-ea97857b0f2d', 1, '2025-01-02 13:14:20+00', NULL, NULL, NULL, 1, 153, 1, false, NULL, 'first-revision-retrying', 'desk@example.com', '{retrying@example.org}', NULL),
    ('01a2d689-6e80-75f8-b0c5-2e962b320a5e', '8c585a57-0d6c-8ca1-b8b0-8e3d5a2a47ce', 1, '2025-01-02 13:14:20+00', NULL, NULL, NULL, 1, 152, 1, false, NULL, 'first-revision-sending', 'desk@example.com', '{sending@example.org}', NULL),
    ('01a2d689-6ec8-7270-a3c3-7baea3bbda38', 'cffe5e91-c6a6-81f3-baf1-9f0a64834ea6', 1, '2025-01-02 13:14:20+00', NULL, NULL, NULL, 1, 151, 1, false, NULL, 'first-revision-queued', 'desk@example.com', '{queued@example.org}', NULL);
INSERT INTO outboxd.outbox VALUES
    ('01a2d689-6e07-7213-8307-974b147cbbc3', '2025-01-02 13:15:16+00', 1, 153, 1, 1, 'waiting', NULL, 1, '2025-01-02 13:14:20+00', 0, 0, false, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, false),
    ('01a2d689-6e80-75f8-b0c5-2e962b320a5e', '2025-01-02 13:14:20+00', 1, 152, 1, 1, 'leased', NULL, 0, NULL, 0, 0, false, '', NULL, NULL, '01a2d689-6e9f-7d23-bf63-4c948a71b090', 'main', NULL, '2025-01-02 13:14:20+00', '2025-01-02 13:14:35+00', false),
    ('01a2d689-6ec8-7270-a3c3-7baea3bbda38', '2025-01-02 13:14:20+00', 1, 151, 1, 1, 'ready', NULL, 0, NULL, 0, 0, false, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, false);
INSERT INTO outboxd.outcomes VALUES
    ('01a2d689-6bca-7897-ab74-bd50516a598f', '2025-01-02 13:14:20+00', 'sent', NULL, 'main', NULL, '[{"state": "sent", "address": "sent@example.org"}]', NULL),
    ('01a2d689-6c87-795e-a621-a75eb30ecc5b', '2025-01-02 13:14:20+00', 'failed', 'refused', 'main', NULL, '[{"cause": "refused", "state": "failed", "address": "failed@example.org"}]', NULL),
    ('01a2d689-6d62-7d85-ba18-1d19624064d6', '2025-01-02 13:14:20+00', 'held', 'outcome unknown: unknown', 'main', NULL, '[{"cause": "unknown", "state": "pending", "doubts": {"main": {"dedupe_key": "5de43e64-abfa-8182-b176-03d778dcd2a2", "covered_until": null}}, "address": "held@example.org"}]', NULL),
    ('01a2d689-6e07-7213-8307-974b147cbbc3', '2025-01-02 13:14:20+00', 'retrying', 'deferred', 'main', NULL, '[{"cause": "deferred", "state": "pending", "address": "retrying@example.org"}]', NULL);
INSERT INTO outboxd.providers VALUES
    ('main', NULL, NULL, NULL, NULL, '2025-01-02 13:14:19+00');
INSERT INTO outboxd.receipts VALUES
    (1, '01a2d689-6bca-7897-ab74-bd50516a598f', '2025-01-02 13:14:19+00', '2126-12-09 13:14:19.979067+00', 'first-revision-sent', '\x01c895c319247d6e1abf41cbede1c8d1aba10cb7ecda67eef6a89fc457895623b4'),
    (1, '01a2d689-6c87-795e-a621-a75eb30ecc5b', '2025-01-02 13:14:20+00', '2126-12-09 13:14:20.168847+00', 'first-revision-failed', '\x012bb4556a4ea3a337092f0217152050986958d038497d99c0b36d3c02395debc0'),
    (1, '01a2d689-6d62-7d85-ba18-1d19624064d6', '2025-01-02 13:14:20+00', '2126-12-09 13:14:20.387836+00', 'first-revision-held', '\x01994902f3e43a8d8ad9601aafe68a84de084c030cc59f80e1859a4fffa091374d'),
    (1, '01a2d689-6e07-7213-8307-974b147cbbc3', '2025-01-02 13:14:20+00', '2126-12-09 13:14:20.551284+00', 'first-revision-retrying', '\x01bc6920c6dbf0cf0cdfa633f0129ffa733905a49f3cd9740e2cecb7b0cd215259'),
    (1, '01a2d689-6e80-75f8-b0c5-2e962b320a5e', '2025-01-02 13:14:20+00', '2126-12-09 13:14:20.673094+00', 'first-revision-sending', '\x0163bffd3902adcf84f5e18db4b7e0e465cff89f714d931d7711389228e8d520fd'),
    (1, '01a2d689-6ec8-7270-a3c3-7baea3bbda38', '2025-01-02 13:14:20+00', '2126-12-09 13:14:20.746689+00', 'first-revision-queued', '\x01663a38666f2454817f9bc4d04b324311d5ccce290c9872b6308261e41e35ffac');
SELECT pg_catalog.setval('outboxd.accounts_id_seq', 1, true);
SELECT pg_catalog.setval('outboxd.audit_id_seq', 6, true);
SELECT pg_catalog.setval('outboxd.scopes_id_seq', 1, true);
SELECT pg_catalog.setval('outboxd.sender_pauses_id_seq', 1, false);
