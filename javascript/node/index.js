// Everything that the package offers in Node. index.d.ts describes it.

export { Outbox } from "../outboxd_browser/outbox.js";
export { ApiError, Client } from "./client.js";
export { FileDrafts } from "./file-drafts.js";
export { keyFromName } from "./keys.js";
export { MemoryDrafts } from "./memory-drafts.js";
export { attachment } from "./message.js";
export { InvalidWebhook, signWebhook, verifyWebhook } from "./webhooks.js";
