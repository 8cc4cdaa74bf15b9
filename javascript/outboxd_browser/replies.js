// Parses HTTP replies. Their shape is checked, because a proxy may have answered instead of outboxd.

/** Return a check that a body has text in each of these fields. */
export function has(...names) {
  return (body) => names.every((name) => body?.[name] && typeof body[name] === "string");
}

export const isReceipt = has("id", "notification_id", "accepted_at");

/** Return `{body, headers}` if the reply has the `success` status and a valid body, or else `{problem}`. */
export function readReply({ status, headers }, text, success, isValid) {
  const body = parseJson(text);
  if (status === success && isValid(body)) return { body, headers };
  const unexpected = { code: "UNEXPECTED_REPLY", detail: `The reply (HTTP ${status}) is not one that outboxd writes.` };
  const problem = status !== success && has("code", "outcome")(body) ? body : unexpected;
  return { problem: { ...problem, status, retryAfterMs: retryAfterMs(headers) } };
}

function retryAfterMs(headers) {
  const value = headers.get("Retry-After") ?? "";
  if (/^\d+(\.\d+)?$/.test(value)) return Number(value) * 1000;
  // Subtract the server's Date where there is one, since our clock may be skewed.
  const wait = Date.parse(value) - (Date.parse(headers.get("Date")) || Date.now());
  return Number.isNaN(wait) ? undefined : Math.max(0, wait);
}

export function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
