// The JSON that outboxd reads and writes. The field names are the API's.

export interface Attachment {
  filename: string;
  /** Base64. */
  content: string;
  content_type?: string;
  content_id?: string;
}

type Addresses = string | readonly string[] | null;

/** The body of `POST /v1/messages`. It needs `text`, `html` or `raw`. */
export interface Message {
  text?: string | null;
  html?: string | null;
  subject?: string | null;
  from?: string | null;
  return_path?: string | null;
  to?: Addresses;
  cc?: Addresses;
  bcc?: Addresses;
  reply_to?: Addresses;
  headers?: Record<string, string> | null;
  attachments?: readonly Attachment[] | null;
  /** A whole MIME mail, in base64. */
  raw?: string | null;
  metadata?: Record<string, string> | null;
  send_at?: Date | string | null;
  expires_at?: Date | string | null;
  /** Seconds. */
  expires_in?: number | null;
  /** The name of one of the account's streams. */
  stream?: string | null;
  priority?: "high" | "normal" | "low" | null;
  if_unsure?: "resend" | "hold" | null;
  sensitive?: boolean | null;
  /** W3C Trace Context. */
  traceparent?: string | null;
}

/** A message's present state. `/openapi.json` lists its other fields. */
export interface MessageView {
  id: string;
  notification_id: string;
  idempotency_key: string;
  stream: string | null;
  state: string;
  cause: string | null;
  recipients: { address: string; state: string; cause: string | null; in_doubt: boolean }[];
  metadata: Record<string, string>;
  accepted_at: string;
  [field: string]: unknown;
}

export interface Token {
  token: string;
  expires_at: string;
}

/** What became of a mail, for one recipient. */
export interface WebhookEvent {
  /** Such as `email.sent`, `email.bounced` or `email.unsubscribed`. */
  type: string;
  timestamp: string;
  data: {
    message_id: string;
    /** This, the key and the two states are null in an `email.unsubscribed` that comes after the mail is pruned. */
    notification_id: string | null;
    idempotency_key: string | null;
    state: string | null;
    /** A hash, in an `email.unsubscribed` from a person who was erased. */
    recipient: string;
    recipient_state: string | null;
    cause: string | null;
    /** Whether a bounce is permanent. It is null in other events. */
    permanent: boolean | null;
    /** Whether this outcome suppressed the address. */
    suppressed: boolean;
    /** The mail's stream. A complaint or an unsubscribe suppresses the address only there. */
    stream: string | null;
    metadata: Record<string, string>;
    trace_id: string | null;
  };
}
