// Posts one draft with retries, and decides whether it is confirmed, rejected or unconfirmed. Both clients use this.

import { withTimeout } from "./budget.js";
import { isReceipt } from "./replies.js";

/** Return a new draft. Its `doubts` counts the calls in which the server may have accepted it. */
export function newDraft(body, key = randomKey()) {
  return { key, body, createdAt: Date.now(), doubts: 0 };
}

/** Return a draft as `pending()` lists it. */
export function describeDraft({ key, body, createdAt }) {
  return { key, message: JSON.parse(body), createdAt };
}

/** Send the saved draft that has this key, and return the result. Return null if there is no such draft. */
export async function submit(endpoint, drafts, key, { signal, onProblem } = {}) {
  // Count this call before sending anything, so that it is still counted if the tab closes or the process dies.
  const draft = await drafts.addDoubts(key, 1);
  if (!draft) return null;

  const ending = await tryWithinBudget(endpoint, draft, signal, onProblem);
  const { attempts, maybeAccepted, receipt, replayed, problem, reason } = ending;
  if (receipt) {
    await drafts.remove(key);
    return { state: "confirmed", key, attempts, receipt, replayed };
  }
  const neverAccepted = !maybeAccepted && (await drafts.addDoubts(key, -1))?.doubts === 0;
  if (neverAccepted && problem && isRefusal(problem) && reason !== "window_closed") {
    await drafts.remove(key);
    return { state: "rejected", key, attempts, problem };
  }
  return { state: "unconfirmed", key, attempts, reason, problem, messageId: problem?.id };
}

export function noSuchDraft(key) {
  throw new RangeError(`No draft has the key ${key}.`);
}

async function tryWithinBudget(endpoint, draft, signal, onProblem) {
  const { budget } = endpoint;
  const deadline = performance.now() + budget.deadlineMs;
  const left = () => deadline - performance.now();
  const ask = (request) => endpoint.exchange({ ...request, isValid: isReceipt }, left(), signal);
  const seen = { attempts: 0, maybeAccepted: false, problem: undefined };

  while (!signal?.aborted && left() > 0) {
    seen.attempts += 1;
    const inWindow = Date.now() < draft.createdAt + budget.retryWindowMs;
    // Past the retry window, post only if the key has a receipt. That post creates nothing, and checks the body.
    let answer = inWindow ? {} : await ask({ method: "GET", path: `/v1/receipts/${draft.key}`, success: 200 });
    if (!answer.problem) {
      answer = await ask({ method: "POST", path: "/v1/messages", key: draft.key, body: draft.body, success: 201 });
      if (!answer.problem) {
        return { ...seen, receipt: answer.body, replayed: answer.headers.get("Idempotency-Replayed") === "true" };
      }
      seen.maybeAccepted ||= !isRefusal(answer.problem);
    }

    const problem = (seen.problem = answer.problem);
    onProblem?.(problem);
    if (problem.outcome === "key_expired") return { ...seen, reason: "key_expired" };
    if (!isRetryable(problem)) {
      if (problem.code === "UNEXPECTED_REPLY") return { ...seen, reason: "unexpected_reply" };
      return { ...seen, reason: inWindow ? "refused" : "window_closed" };
    }

    // Add jitter to Retry-After, or clients that got the same value would all retry together.
    const ceiling = Math.min(budget.backoffCapMs, budget.backoffBaseMs * 2 ** (seen.attempts - 1));
    const delay = (problem.retryAfterMs ?? 0) + Math.random() * ceiling;
    if (seen.attempts >= budget.attempts || delay >= left()) break;
    await withTimeout(delay, signal, () => new Promise(() => {}));
  }
  return { ...seen, reason: signal?.aborted ? "cancelled" : "budget_spent" };
}

/** Return whether outboxd itself answered that this attempt stored nothing. */
function isRefusal({ outcome, status }) {
  return ["rejected", "payload_mismatch"].includes(outcome) && status >= 400 && status < 500;
}

/** Return whether the same request might succeed later. In a browser, a redirect has status 0. */
function isRetryable({ code, status }) {
  if (status === undefined || code === "IDEMPOTENCY_IN_PROGRESS") return true;
  return (status >= 200 && status < 300) || status >= 500 || [408, 425, 429].includes(status);
}

function randomKey() {
  // Not randomUUID: pages served over plain HTTP lack it.
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
