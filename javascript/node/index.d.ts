import type { Budget, CallOptions, PendingDraft, Problem, Receipt, Result } from "../outboxd_browser/types.js";
import type { Attachment, Message, MessageView, Token, WebhookEvent } from "./documents.js";

export * from "../outboxd_browser/outbox.js";
export type { Attachment, Message, MessageView, Token, WebhookEvent };

/** The server-side client, which sends with an API key. */
export class Client {
  /** `apiKey` may be a function that gives a current OAuth access token. It is called before each request. */
  constructor(options: {
    url: string | URL;
    apiKey: string | (() => string | Promise<string>);
    drafts: DraftStore;
    budget?: Budget;
  });
  /** Save and send a new message. Its idempotency key is random unless you give one. */
  send(message: Message, options?: CallOptions & { key?: string }): Promise<Result>;
  /** Send a saved draft again, with a fresh budget. Throws RangeError if no draft has this key. */
  retry(key: string, options?: CallOptions): Promise<Result>;
  /** Retry every saved draft, oldest first. */
  resume(options?: CallOptions): Promise<Result[]>;
  /** Return the unconfirmed drafts, oldest first. */
  pending(): Promise<PendingDraft<Message>[]>;
  /** Delete a draft. This does not cancel a message that the server has accepted. */
  discard(key: string): Promise<void>;
  /** Return the message's current state, recipients and attempts. */
  getMessage(id: string): Promise<MessageView>;
  /** Cancel a message that has not been sent yet. */
  cancelMessage(id: string): Promise<MessageView>;
  /** Cancel the message if it is unfinished, and erase its subject, body and attachments. */
  eraseMessage(id: string): Promise<void>;
  /** Return the key's receipt, or null. Null does not mean unsent: an attempt may still commit. */
  findReceipt(key: string): Promise<Receipt | null>;
  /** Create a short-lived token for one user's browser. `expiresIn` is in seconds. */
  mintToken(user: string, options?: { replyTo?: string; expiresIn?: number }): Promise<Token>;
}

/** A call other than a send was refused, or got no usable reply. */
export class ApiError extends Error {
  constructor(problem: Problem);
  problem: Problem;
}

export interface Draft {
  key: string;
  body: string;
  createdAt: number;
  /** The number of calls in which the server may have accepted the draft. */
  doubts: number;
}

type MaybePromise<T> = T | Promise<T>;

/** Storage for drafts. Each method must be atomic, and durable by the time it returns. */
export interface DraftStore {
  /** Save the draft, unless its key is already saved. */
  add(draft: Draft): MaybePromise<void>;
  get(key: string): MaybePromise<Draft | null>;
  /** Change the doubt count, and return the changed draft. Return null if there is none. */
  addDoubts(key: string, change: 1 | -1): MaybePromise<Draft | null>;
  remove(key: string): MaybePromise<void>;
  /** Return all drafts, oldest first. */
  all(): MaybePromise<Draft[]>;
}

/** A draft store that survives a crash. Processes on one machine may share its directory. */
export const FileDrafts: new (directory: string) => DraftStore;

/** An in-memory draft store, for tests and for callers that store their own keys and bodies. */
export const MemoryDrafts: new () => DraftStore;

/** Return the idempotency key for a name such as `order:1042`: the name if it is a valid key, or else its SHA-256. */
export function keyFromName(name: string | number | bigint): string;

/** Build an attachment. With a `contentId` it is inline, and HTML can show it as `cid:CONTENT_ID`. */
export function attachment(
  filename: string,
  content: Bytes,
  options?: { contentType?: string; contentId?: string },
): Attachment;

type Bytes = string | Uint8Array | ArrayBuffer;

/** The request failed verification. Answer 400 and do nothing else. */
export class InvalidWebhook extends Error {}

/** Return the event if `secret` signed this body just now, or throw InvalidWebhook. Pass the body as received. */
export function verifyWebhook(
  secret: string,
  headers: { get(name: string): string | null } | Record<string, string | string[] | undefined>,
  body: Bytes,
  options?: { toleranceSeconds?: number },
): WebhookEvent;

/** Return the headers that outboxd would send with this body, to test a receiver. */
export function signWebhook(
  secret: string,
  body: Bytes,
  options?: { id?: string; timestamp?: Date },
): Record<"webhook-id" | "webhook-timestamp" | "webhook-signature", string>;

export {}; // Without this, the helper types above would be exported too.
