import type { Budget, CallOptions, PendingDraft, Result } from "./types.js";

export type * from "./types.js";

/** All that a browser token may send. */
export interface UserMessage {
  text: string;
  subject?: string;
}

export interface OutboxOptions {
  url: string | URL;
  /** A function is called before each attempt. */
  token: string | (() => string | Promise<string>);
  /** The drafts' owner. It must stay the same when the token is renewed. */
  user: string;
  /** By default, `localStorage`. */
  storage?: {
    readonly length: number;
    key(index: number): string | null;
    getItem(name: string): string | null;
    setItem(name: string, value: string): void;
    removeItem(name: string): void;
  };
  budget?: Budget;
}

/** The browser client, which sends with one user's token. */
export class Outbox {
  constructor(options: OutboxOptions);
  /** Save and send a new message under a new key. If the draft cannot be saved, this throws and nothing is sent. */
  send(message: UserMessage, options?: CallOptions): Promise<Result>;
  /** Save a new message without sending it, and return the key to give to `retry`. */
  save(message: UserMessage): string;
  /** Send a saved draft, with the same key and body and a fresh budget. */
  retry(key: string, options?: CallOptions): Promise<Result>;
  /** Return this user's unconfirmed drafts, oldest first. */
  pending(): PendingDraft<UserMessage>[];
  /** Delete a draft. This does not cancel a message that the server has accepted. */
  discard(key: string): void;
}
