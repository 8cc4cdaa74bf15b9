// Makes one HTTP request to outboxd.

import { fullBudget, withTimeout } from "./budget.js";
import { readReply } from "./replies.js";

const FETCH_OPTIONS = { credentials: "omit", cache: "no-store", redirect: "manual" };

export class Endpoint {
  #url;
  #credential;

  /** `credential` is a function, which is called before each request. */
  constructor(url, credential, budget) {
    this.#url = String(url).trim().replace(/\/+$/, "");
    this.#credential = credential;
    this.budget = fullBudget(budget);
  }

  /** Return `{body, headers}` or `{problem}`. This never throws. */
  async exchange({ method, path, key, body, success, isValid }, leftMs = this.budget.deadlineMs, signal = undefined) {
    const answer = await withTimeout(Math.min(this.budget.attemptTimeoutMs, leftMs), signal, async (stop) => {
      const headers = { Authorization: `Bearer ${(await this.#credential()).trim()}` };
      if (body) headers["Content-Type"] = "application/json";
      if (key) headers["Idempotency-Key"] = key;
      const response = await fetch(this.#url + path, { ...FETCH_OPTIONS, method, headers, body, signal: stop });
      return readReply(response, await response.text(), success, isValid);
    }).catch((cause) => ({ problem: { code: "NO_REPLY", detail: "The request failed before a reply came.", cause } }));
    return answer ?? { problem: { code: "NO_REPLY", detail: "No whole reply came in time." } };
  }
}
