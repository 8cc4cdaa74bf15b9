// Keeps text that is typed but not yet submitted. Each page has its own entry, so tabs never overwrite each other's.

export class Typing {
  #prefix;
  #entry;
  #sharedEntry;
  #message = null;

  constructor(user) {
    this.#prefix = `outboxd:typed:${encodeURIComponent(user)}:`;
    this.#sharedEntry = `outboxd:typing:${user}`; // Version 0.1.0 had one entry for all tabs.
    this.#entry = this.#newEntry();
    // The browser releases this lock when the page closes or crashes. Pages served over plain HTTP have no locks.
    navigator.locks?.request(this.#entry, () => new Promise(() => {}));
    // A duplicate of this tab takes the entry away, as a reload would. Both tabs then keep the text.
    addEventListener("storage", ({ key, newValue }) => key === this.#entry && !newValue && this.save(this.#message));
  }

  /** The text of this page, or null. */
  get message() {
    return this.#message;
  }

  /** After a reload, continue with this tab's text. In a new tab, take the newest that a closed tab left. */
  async resume() {
    const entry = sessionStorage.getItem(this.#prefix) ?? (navigator.locks && (await this.others()).at(-1)?.entry);
    if (entry) this.take(entry);
    if (!this.#message) this.take(this.#sharedEntry);
    sessionStorage.setItem(this.#prefix, this.#entry);
  }

  /** Save this page's text, or with null forget it. Return false if the browser has no room. */
  save(message) {
    this.#message = message;
    if (message) return write(this.#entry, message);
    localStorage.removeItem(this.#entry);
    return true;
  }

  /** Like `save`, but keep the present text as a separate draft. */
  replace(message) {
    if (this.#message) write(this.#newEntry(), this.#message);
    this.save(message);
  }

  /** Make another draft this page's. */
  take(entry) {
    const draft = read(entry);
    if (!draft) return;
    this.discard(entry);
    this.replace(draft.message);
  }

  discard(entry) {
    localStorage.removeItem(entry);
  }

  /** Return the drafts that no open page is known to hold, oldest first. */
  async others() {
    const locks = (await navigator.locks?.query())?.held ?? [];
    const inUse = new Set([this.#entry, ...locks.map(({ name }) => name)]);
    return Object.keys(localStorage)
      .filter((entry) => (entry.startsWith(this.#prefix) || entry === this.#sharedEntry) && !inUse.has(entry))
      .map(read)
      .filter(Boolean)
      .sort((first, second) => (first.createdAt ?? 0) - (second.createdAt ?? 0));
  }

  #newEntry() {
    return this.#prefix + crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
  }
}

function read(entry) {
  try {
    const { savedAt, ...message } = JSON.parse(localStorage.getItem(entry));
    return { entry, message, createdAt: savedAt };
  } catch {
    return null;
  }
}

function write(entry, message) {
  try {
    localStorage.setItem(entry, JSON.stringify({ ...message, savedAt: Date.now() }));
    return true;
  } catch {
    return false;
  }
}
