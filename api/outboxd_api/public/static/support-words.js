// What the form tells a customer. The server's own error texts are for developers, and are never shown.

export const MAYBE_SENT = "We may already have your message. Retrying is safe: it cannot send it twice.";
export const GET_NEW_LINK = "Open the form again from where you found it.";
export const LINK_ENDED = `This link has expired, was withdrawn or is cut short. ${GET_NEW_LINK}`;
export const WAIT_IS_OVER = "You can send your message now.";
export const NO_ROOM = "This browser has no room to save the message. Shorten it and try again.";

/** Explain why the server refused a message. `wait` is the time in milliseconds until it may take one. */
export function refusalText({ status }, wait) {
  if (status === 401) return LINK_ENDED;
  if (status === 413) return "The message is too long. Shorten it, or send it in parts.";
  if (status === 429) return `We cannot take another message just now. You can send this one ${when(wait)}.`;
  if (status === 408) return "The connection was too slow. Try again.";
  return "This form cannot take your message, and the fault is ours. Copy your text, and contact us in another way.";
}

export function unconfirmedText({ reason, problem, key }, wait) {
  const refused = problem?.status === 401 || reason === "refused";
  if (refused) return `We may already have your message. ${refusalText(problem)}`;
  if (reason === "window_closed") return `This is too old to retry. Ask support whether they have message ${key}.`;
  return wait > 0 && problem?.status === 429 ? `${MAYBE_SENT} You can retry ${when(wait)}.` : MAYBE_SENT;
}

export function waitingText(wait) {
  return `We cannot take another message just now. Keep this page open, and it will be sent ${when(wait)}.`;
}

/** Describe a wait, rounded up. A long one also gets its time of day, which stays true while the page is open. */
function when(wait) {
  if (!(wait > 0)) return "in a moment";
  const seconds = Math.ceil(wait / 1000);
  if (seconds <= 90) return `in ${count(seconds, "second")}`;
  const minutes = Math.ceil(seconds / 60);
  const parts = [count(Math.floor(minutes / 60), "hour"), count(minutes % 60, "minute")];
  const time = new Date(Math.ceil((Date.now() + wait - 1000) / 60_000) * 60_000); // Retry-After is rounded up too.
  return `in ${parts.filter(Boolean).join(" and ")}, at ${time.toLocaleTimeString([], { timeStyle: "short" })}`;
}

function count(number, unit) {
  return number ? `${number} ${unit}${number === 1 ? "" : "s"}` : "";
}
