// The browser client for outboxd. A send ends confirmed, rejected, or unconfirmed, which is safe to retry.

const DEFAULT_BUDGET = {
  deadlineMs: 30_000,
  attempts: 10,
  attemptTimeoutMs: 10_000,
  backoffBaseMs: 250,
  backoffCapMs: 4_000,
  retryWindowMs: 6 * 86_400_000, // A day less than the server's, to allow for clock skew.
};

const MAX_TIMER_MS = 2 ** 31 - 1;

export class Outbox {
  #url;
  #token;
  #budget;
  #drafts;

  /**
   * @param {object} options
   * @param {string | (() => string | Promise<string>)} options.token A function is called before each attempt.
   * @param {string} options.user The drafts' owner. It must stay the same when the token is renewed.
   * @param {string} [options.url] By default, the server that this module came from.
   * @param {Storage} [options.storage]
   * @param {Partial<typeof DEFAULT_BUDGET>} [options.budget]
   */
  constructor({ token, user, url = new URL("..", import.meta.url), storage = localStorage, budget = {} }) {
    if (!token) throw new TypeError("Outbox needs a token.");
    if (!user) throw new TypeError("Outbox needs a user, to keep drafts apart in a shared browser.");
    for (const [name, value] of Object.entries(budget)) {
      if (!(name in DEFAULT_BUDGET)) throw new TypeError(`budget.${name}: no such setting.`);
      if (!Number.isFinite(value) || value <= 0) throw new RangeError(`budget.${name} must be a positive number.`);
    }
    this.#url = String(url).trim().replace(/\/+$/, "");
    this.#token = typeof token === "function" ? token : () => token;
    this.#budget = { ...DEFAULT_BUDGET, ...budget };
    this.#drafts = new Drafts(storage, `outboxd:draft:${encodeURIComponent(user)}:`);
  }

  /** Save and send a new message under a new key. If the draft cannot be saved, this throws and nothing is sent. */
  async send(message, options) {
    return this.retry(this.save(message), options);
  }

  /** Save a new message without sending it, and return the key to give to `retry`. */
  save(message) {
    // Not randomUUID: pages served over plain HTTP lack it.
    const bytes = crypto.getRandomValues(new Uint8Array(16));
    const key = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
    this.#drafts.put({ key, body: JSON.stringify(message), createdAt: Date.now(), doubts: 0 });
    return key;
  }

  /** Send a saved draft, with the same key and body and a fresh budget. `onProblem` hears of each failed attempt. */
  async retry(key, { signal, onProblem } = {}) {
    // Count this call before sending anything, so that it is still counted if the tab closes.
    const draft = this.#drafts.addDoubts(key, 1);
    if (!draft) throw new RangeError(`No draft has the key ${key}.`);

    const ending = await this.#tryWithinBudget(draft, signal, onProblem);
    const { attempts, maybeAccepted, receipt, replayed, problem, reason } = ending;
    if (receipt) {
      this.discard(key);
      return { state: "confirmed", key, attempts, receipt, replayed };
    }
    const neverAccepted = !maybeAccepted && this.#drafts.addDoubts(key, -1)?.doubts === 0;
    if (neverAccepted && problem && isRefusal(problem) && reason !== "window_closed") {
      this.discard(key);
      return { state: "rejected", key, attempts, problem };
    }
    return { state: "unconfirmed", key, attempts, reason, problem, messageId: problem?.id };
  }

  /** Return this user's unconfirmed drafts, oldest first. */
  pending() {
    return this.#drafts.all().map(({ key, body, createdAt }) => ({ key, message: JSON.parse(body), createdAt }));
  }

  /** Delete a draft. This does not cancel a message that the server has accepted. */
  discard(key) {
    this.#drafts.remove(key);
  }

  async #tryWithinBudget(draft, signal, onProblem) {
    const budget = this.#budget;
    const deadline = performance.now() + budget.deadlineMs;
    const left = () => deadline - performance.now();
    const request = (path, init) => this.#exchange(path, init, Math.min(budget.attemptTimeoutMs, left()), signal);
    const headers = { "Content-Type": "application/json", "Idempotency-Key": draft.key };
    const seen = { attempts: 0, maybeAccepted: false, problem: undefined };

    while (!signal?.aborted && left() > 0) {
      seen.attempts += 1;
      const inWindow = Date.now() < draft.createdAt + budget.retryWindowMs;
      // Past the retry window, post only if the key has a receipt. That post creates nothing, and checks the body.
      let answer = inWindow ? null : await request(`/v1/receipts/${draft.key}`, {});
      if (inWindow || answer.receipt) {
        answer = await request("/v1/messages", { method: "POST", headers, body: draft.body });
        if (answer.receipt) return { ...seen, ...answer };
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

  async #exchange(path, init, timeoutMs, signal) {
    const answer = await withTimeout(timeoutMs, signal, async (stop) => {
      const headers = { ...init.headers, Authorization: `Bearer ${(await this.#token()).trim()}` };
      const options = { ...init, headers, signal: stop, credentials: "omit", cache: "no-store", redirect: "manual" };
      const response = await fetch(this.#url + path, options);
      return readReply(response, await response.text(), init.method === "POST" ? 201 : 200);
    }).catch((cause) => ({ problem: { code: "NO_REPLY", detail: "The request failed before a reply came.", cause } }));
    return answer ?? { problem: { code: "NO_REPLY", detail: "No whole reply came in time." } };
  }
}

/** Stores each draft in an entry of its own, so that tabs do not overwrite each other's. */
class Drafts {
  constructor(storage, prefix) {
    this.storage = storage;
    this.prefix = prefix;
  }

  put(draft) {
    this.storage.setItem(this.prefix + draft.key, JSON.stringify(draft));
  }

  /** Change the count of calls in which the server may have accepted the draft. Return the draft, or null. */
  addDoubts(key, change) {
    const draft = parseJson(this.storage.getItem(this.prefix + key));
    if (draft) {
      draft.doubts += change;
      this.put(draft);
    }
    return draft;
  }

  remove(key) {
    this.storage.removeItem(this.prefix + key);
  }

  all() {
    return Array.from({ length: this.storage.length }, (_, index) => this.storage.key(index))
      .filter((name) => name?.startsWith(this.prefix))
      .map((name) => parseJson(this.storage.getItem(name)))
      .filter(Boolean)
      .sort((first, second) => first.createdAt - second.createdAt);
  }
}

/** Return the result of `work`, or undefined after `ms` or once `signal` aborts. `work` is given an abort signal. */
async function withTimeout(ms, signal, work) {
  if (signal?.aborted) return undefined;
  const controller = new AbortController();
  const stop = () => controller.abort();
  const stopped = new Promise((resolve) => controller.signal.addEventListener("abort", () => resolve(undefined)));
  const timer = setTimeout(stop, Math.min(Math.ceil(ms), MAX_TIMER_MS));
  signal?.addEventListener("abort", stop);
  try {
    return await Promise.race([stopped, work(controller.signal)]);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", stop);
  }
}

/** Parse a reply into a receipt or a problem. Its shape is checked, because a proxy may have answered instead. */
function readReply({ status, headers }, text, success) {
  const body = parseJson(text);
  const has = (...names) => names.every((name) => body?.[name] && typeof body[name] === "string");
  if (status === success && has("id", "notification_id", "accepted_at")) {
    return { receipt: body, replayed: headers.get("Idempotency-Replayed") === "true" };
  }
  const unexpected = { code: "UNEXPECTED_REPLY", detail: `The reply (HTTP ${status}) is not one that outboxd writes.` };
  const problem = status !== success && has("code", "outcome") ? body : unexpected;
  return { problem: { ...problem, status, retryAfterMs: retryAfterMs(headers) } };
}

function retryAfterMs(headers) {
  const value = headers.get("Retry-After") ?? "";
  if (/^\d+(\.\d+)?$/.test(value)) return Number(value) * 1000;
  // Subtract the server's Date where there is one, since our clock may be skewed.
  const wait = Date.parse(value) - (Date.parse(headers.get("Date")) || Date.now());
  return Number.isNaN(wait) ? undefined : Math.max(0, wait);
}

/** Return whether outboxd itself answered that this attempt stored nothing. */
function isRefusal({ outcome, status }) {
  return ["rejected", "payload_mismatch"].includes(outcome) && status >= 400 && status < 500;
}

/** Return whether the same request might succeed later. A redirect has status 0. */
function isRetryable({ code, status }) {
  if (status === undefined || code === "IDEMPOTENCY_IN_PROGRESS") return true;
  return (status >= 200 && status < 300) || status >= 500 || [408, 425, 429].includes(status);
}

function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
