// The types that both clients use.

/** The limits on one call's retries. */
export interface Budget {
  deadlineMs?: number;
  attempts?: number;
  attemptTimeoutMs?: number;
  backoffBaseMs?: number;
  backoffCapMs?: number;
  retryWindowMs?: number;
}

/** Proof that the server accepted a message. The mail may not have been sent yet. */
export interface Receipt {
  id: string;
  notification_id: string;
  accepted_at: string;
}

/** Why an attempt failed: the server's problem document, or an error that the client detected. */
export interface Problem {
  code: string;
  detail: string;
  status?: number;
  outcome?: string;
  errors?: { field: string; cause: string }[];
  request_id?: string;
  retryAfterMs?: number;
  /** What `fetch` threw. */
  cause?: unknown;
}

/** The server accepted the message. The draft has been deleted. */
export interface Confirmed {
  state: "confirmed";
  key: string;
  attempts: number;
  receipt: Receipt;
  replayed: boolean;
}

/** No attempt with this body was accepted, and none still can be. */
export interface Rejected {
  state: "rejected";
  key: string;
  attempts: number;
  problem: Problem;
}

/** The server may have the message. The draft is kept: retry it, and never send it again under a new key. */
export interface Unconfirmed {
  state: "unconfirmed";
  key: string;
  attempts: number;
  reason: "budget_spent" | "cancelled" | "refused" | "unexpected_reply" | "window_closed" | "key_expired";
  problem?: Problem;
  /** The message that this key created, if the reason is `key_expired`. */
  messageId?: string;
}

export type Result = Confirmed | Rejected | Unconfirmed;

export interface CallOptions {
  /** Ends the call early, as `unconfirmed`. */
  signal?: AbortSignal;
  /** Hears of each failed attempt. */
  onProblem?: (problem: Problem) => void;
}

export interface PendingDraft<Message> {
  key: string;
  message: Message;
  /** Unix time, in milliseconds. */
  createdAt: number;
}
