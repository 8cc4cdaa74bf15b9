// Drafts in a browser's localStorage or sessionStorage.

import { parseJson } from "./replies.js";

/** Stores each draft in an entry of its own, so that tabs do not overwrite each other's. */
export class StorageDrafts {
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
