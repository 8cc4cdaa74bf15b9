// The browser client, which sends with one user's token. outbox.d.ts describes its methods.

import { Endpoint } from "./endpoint.js";
import { StorageDrafts } from "./storage-drafts.js";
import { describeDraft, newDraft, noSuchDraft, submit } from "./submission.js";

export class Outbox {
  #endpoint;
  #drafts;

  constructor({ token, user, url, storage = localStorage, budget }) {
    if (!token) throw new TypeError("Outbox needs a token.");
    if (!user) throw new TypeError("Outbox needs a user, to keep drafts apart in a shared browser.");
    if (url === undefined) throw new TypeError("Outbox needs the url of outboxd's API.");
    this.#endpoint = new Endpoint(url, typeof token === "function" ? token : () => token, budget);
    this.#drafts = new StorageDrafts(storage, `outboxd:draft:${encodeURIComponent(user)}:`);
  }

  async send(message, options) {
    return this.retry(this.save(message), options);
  }

  save(message) {
    const draft = newDraft(JSON.stringify(message));
    this.#drafts.put(draft);
    return draft.key;
  }

  async retry(key, options) {
    return (await submit(this.#endpoint, this.#drafts, key, options)) ?? noSuchDraft(key);
  }

  pending() {
    return this.#drafts.all().map(describeDraft);
  }

  discard(key) {
    this.#drafts.remove(key);
  }
}
