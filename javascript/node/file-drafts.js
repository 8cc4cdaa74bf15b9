// Drafts in a directory, which processes on one machine may share.
//
// Each draft is a file: a line of JSON, and then a "+" or "-" for each change to its doubt count. Appends are atomic,
// so processes need no lock.

import { createHash, randomUUID } from "node:crypto";
import { constants, mkdirSync } from "node:fs";
import { link, open, readFile, readdir, rm } from "node:fs/promises";
import { join, resolve } from "node:path";

export class FileDrafts {
  #directory;

  constructor(directory) {
    this.#directory = resolve(directory);
    mkdirSync(this.#directory, { recursive: true, mode: 0o700 });
  }

  async add(draft) {
    // Write the whole file under another name first, so that a crash never leaves half a draft.
    const temporary = join(this.#directory, `${randomUUID()}.tmp`);
    try {
      await writeDurably(temporary, "wx", `${JSON.stringify(draft)}\n`);
      await link(temporary, this.#path(draft.key)).catch(nullIf("EEXIST"));
    } finally {
      await rm(temporary, { force: true });
    }
    await writeDurably(this.#directory, "r");
  }

  get(key) {
    return read(this.#path(key));
  }

  async addDoubts(key, change) {
    const appendOnly = constants.O_WRONLY | constants.O_APPEND; // Unlike "a", this never creates the file.
    const written = await writeDurably(this.#path(key), appendOnly, change > 0 ? "+" : "-").catch(nullIf("ENOENT"));
    return written === null ? null : this.get(key);
  }

  remove(key) {
    return rm(this.#path(key), { force: true });
  }

  async all() {
    const drafts = [];
    for (const name of await readdir(this.#directory)) {
      if (name.endsWith(".draft")) drafts.push(await read(join(this.#directory, name)));
    }
    return drafts.filter(Boolean).sort((first, second) => first.createdAt - second.createdAt);
  }

  /** Name the file by a hash, because keys may differ only in case and some file systems ignore case. */
  #path(key) {
    return join(this.#directory, `${createHash("sha256").update(key).digest("hex")}.draft`);
  }
}

async function read(path) {
  const text = await readFile(path, "utf8").catch(nullIf("ENOENT"));
  if (text === null) return null;
  const [json, marks] = text.split("\n");
  const count = (mark) => marks.split(mark).length - 1;
  return { ...JSON.parse(json), doubts: count("+") - count("-") };
}

/** Write any `text` to a file, and sync the file or directory to disk. */
async function writeDurably(path, flags, text) {
  const file = await open(path, flags, 0o600);
  try {
    if (text) await file.writeFile(text);
    await file.sync();
  } finally {
    await file.close();
  }
}

function nullIf(code) {
  return (error) => {
    if (error.code !== code) throw error;
    return null;
  };
}
