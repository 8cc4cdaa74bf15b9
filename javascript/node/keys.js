// Idempotency keys.

import { createHash } from "node:crypto";

const KEY = /^[A-Za-z0-9._~-]{16,128}$/;

export function keyFromName(name) {
  const text = typeof name === "bigint" || Number.isSafeInteger(name) ? String(name) : name;
  // An empty name or undefined is a missing value. As a key, it would make every such mail a repeat of the first.
  if (typeof text !== "string" || !text.trim() || !text.isWellFormed()) {
    throw new TypeError("The name for a key must be a string that is not blank, or an integer.");
  }
  return KEY.test(text) ? text : createHash("sha256").update(text).digest("hex");
}

export function checkKey(key) {
  if (typeof key === "string" && KEY.test(key)) return key;
  throw new TypeError(
    "An idempotency key is 16 to 128 characters from A-Z, a-z, 0-9 and . _ ~ - " +
      "To make one from any name, use keyFromName(name).",
  );
}
