// Compiled against the installed package. Each @ts-expect-error fails the build if its mistake is allowed.

import { ApiError, Client, FileDrafts, MemoryDrafts, attachment, keyFromName } from "outboxd-client";
import { type DraftStore, type Message, signWebhook, verifyWebhook } from "outboxd-client";
import { Outbox } from "outboxd-client/browser";

const stores: DraftStore[] = [new FileDrafts("drafts"), new MemoryDrafts()];
const client = new Client({ url: "http://127.0.0.1", apiKey: "key", drafts: stores[0], budget: { attempts: 1 } });
const message: Message = { to: ["ada@example.org"], text: "Hi", send_at: new Date() };
message.attachments = [attachment("a.bin", new Uint8Array(1), { contentId: "a" })];

const result = await client.send(message, { key: keyFromName("order:1"), signal: AbortSignal.timeout(1) });
if (result.state === "confirmed") (await client.getMessage(result.receipt.id)).recipients[0].address.trim();
if (result.state === "rejected") throw new ApiError(result.problem);
// @ts-expect-error: it may be unconfirmed.
result.receipt;
// @ts-expect-error: no such field.
await client.send({ body: "Hi" });
// @ts-expect-error: no such priority.
await client.send({ text: "Hi", priority: "urgent" });

verifyWebhook("whsec_", new Headers(signWebhook("whsec_", "{}")), new ArrayBuffer(0)).data.recipient.trim();
// @ts-expect-error: the body must not be parsed.
verifyWebhook("whsec_", {}, { type: "email.sent" });

const outbox = new Outbox({ url: "/mail", token: async () => "token", user: "ada", storage: sessionStorage });
// @ts-expect-error: a token cannot choose the recipient.
await outbox.send({ text: "Hi", to: "ada@example.org" });
