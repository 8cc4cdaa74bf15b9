// An in-memory draft store, for tests and for callers that store their own keys and bodies.

export class MemoryDrafts {
  #drafts = new Map();

  add(draft) {
    if (!this.#drafts.has(draft.key)) this.#drafts.set(draft.key, { ...draft });
  }

  get(key) {
    return this.#drafts.get(key) ?? null;
  }

  addDoubts(key, change) {
    const draft = this.get(key);
    if (draft) draft.doubts += change;
    return draft && { ...draft };
  }

  remove(key) {
    this.#drafts.delete(key);
  }

  all() {
    return [...this.#drafts.values()];
  }
}
