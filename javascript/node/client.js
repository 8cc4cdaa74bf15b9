// The server-side client, which sends with an API key. index.d.ts describes its methods.

import { Endpoint } from "../outboxd_browser/endpoint.js";
import { has, isReceipt } from "../outboxd_browser/replies.js";
import { describeDraft, newDraft, noSuchDraft, submit } from "../outboxd_browser/submission.js";
import { checkKey } from "./keys.js";
import { encode, isSameMessage } from "./message.js";

const KEY_TAKEN = {
  code: "IDEMPOTENCY_CONFLICT",
  detail: "An unconfirmed draft with another body has this key. Retry that draft first.",
  outcome: "payload_mismatch",
};

export class ApiError extends Error {
  name = "ApiError";

  constructor(problem) {
    super(`${problem.code}: ${problem.detail}`, { cause: problem.cause });
    this.problem = problem;
  }
}

export class Client {
  #endpoint;
  #drafts;

  constructor({ url, apiKey, drafts, budget }) {
    if (!/^https?:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/i.test(String(url).trim())) {
      throw new TypeError("The url must look like https://outboxd.example.com, with no password or query.");
    }
    const isFunction = typeof apiKey === "function";
    if (!isFunction && (typeof apiKey !== "string" || !/^[!-~]+$/.test(apiKey.trim()))) {
      throw new TypeError("The apiKey is missing, or holds a character that no key has.");
    }
    if (!drafts) throw new TypeError("Client needs drafts: a FileDrafts, or a MemoryDrafts if you keep your own keys.");
    this.#endpoint = new Endpoint(url, isFunction ? apiKey : () => apiKey, budget);
    this.#drafts = drafts;
  }

  async send(message, { key, ...options } = {}) {
    const draft = newDraft(encode(message), key === undefined ? undefined : checkKey(key));
    // Another call with this key may settle the draft and remove it at any point. Then save it again.
    for (;;) {
      await this.#drafts.add(draft);
      const saved = await this.#drafts.get(draft.key);
      if (saved && !isSameMessage(saved.body, draft.body)) {
        return { state: "rejected", key, attempts: 0, problem: KEY_TAKEN };
      }
      const result = saved && (await submit(this.#endpoint, this.#drafts, draft.key, options));
      if (result) return result;
    }
  }

  async retry(key, options) {
    return (await submit(this.#endpoint, this.#drafts, key, options)) ?? noSuchDraft(key);
  }

  async resume(options) {
    const results = [];
    for (const { key } of await this.#drafts.all()) {
      results.push(await submit(this.#endpoint, this.#drafts, key, options));
    }
    return results.filter(Boolean);
  }

  async pending() {
    return (await this.#drafts.all()).map(describeDraft);
  }

  async discard(key) {
    await this.#drafts.remove(key);
  }

  async getMessage(id) {
    return this.#call("GET", `/v1/messages/${encodeURIComponent(id)}`, 200, has("state"));
  }

  async cancelMessage(id) {
    return this.#call("POST", `/v1/messages/${encodeURIComponent(id)}/cancel`, 200, has("state"));
  }

  async eraseMessage(id) {
    await this.#call("DELETE", `/v1/messages/${encodeURIComponent(id)}`, 204, () => true);
  }

  async findReceipt(key) {
    try {
      return await this.#call("GET", `/v1/receipts/${checkKey(key)}`, 200, isReceipt);
    } catch (error) {
      if (error.problem?.code === "RECEIPT_NOT_FOUND") return null;
      throw error;
    }
  }

  async mintToken(user, { replyTo, expiresIn } = {}) {
    const body = encode({ user, reply_to: replyTo, expires_in: expiresIn });
    return this.#call("POST", "/v1/tokens", 201, has("token", "expires_at"), body);
  }

  async #call(method, path, success, isValid, body) {
    const answer = await this.#endpoint.exchange({ method, path, success, isValid, body });
    if (answer.problem) throw new ApiError(answer.problem);
    return answer.body;
  }
}
