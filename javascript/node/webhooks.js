// Verifies and makes webhook signatures, as Standard Webhooks specifies.

import { createHmac, randomUUID, timingSafeEqual } from "node:crypto";

const HEADERS = ["webhook-id", "webhook-timestamp", "webhook-signature"];

export class InvalidWebhook extends Error {
  name = "InvalidWebhook";
}

export function verifyWebhook(secret, headers, body, { toleranceSeconds = 300 } = {}) {
  const key = decodeSecret(secret);
  const bytes = rawBytes(body);
  const [id, timestamp, signatures] = HEADERS.map((name) => header(headers, name));
  if (!/^[0-9]{1,12}$/.test(timestamp)) throw new InvalidWebhook("A webhook header is malformed.");
  if (!(Math.abs(Date.now() / 1000 - Number(timestamp)) <= toleranceSeconds)) {
    throw new InvalidWebhook(`The timestamp is more than ${toleranceSeconds} seconds from this machine's clock.`);
  }

  const expected = Buffer.from(signature(key, id, timestamp, bytes));
  const matches = (given) => given.length === expected.length && timingSafeEqual(given, expected);
  if (!signatures.split(/\s+/).some((given) => matches(Buffer.from(given)))) {
    throw new InvalidWebhook("No signature matches. Check the secret, and pass the body exactly as received.");
  }
  return JSON.parse(bytes.toString());
}

export function signWebhook(secret, body, { id = randomUUID(), timestamp = new Date() } = {}) {
  const seconds = String(Math.floor(timestamp.getTime() / 1000));
  const signed = signature(decodeSecret(secret), id, seconds, rawBytes(body));
  return { "webhook-id": id, "webhook-timestamp": seconds, "webhook-signature": signed };
}

function signature(key, id, timestamp, bytes) {
  return `v1,${createHmac("sha256", key).update(`${id}.${timestamp}.`).update(bytes).digest("base64")}`;
}

/** Read a header from fetch's Headers, or from a plain object such as Node's `request.headers`. */
function header(headers, name) {
  const isNamed = ([given]) => given.toLowerCase() === name;
  const value = typeof headers.get === "function" ? headers.get(name) : Object.entries(headers).find(isNamed)?.[1];
  if (!value) throw new InvalidWebhook(`The header ${name} is missing.`);
  return [value].flat().join(" ").trim();
}

function rawBytes(body) {
  if (typeof body === "string" || body instanceof Uint8Array || body instanceof ArrayBuffer) return Buffer.from(body);
  throw new TypeError('Pass the body as text or bytes, not parsed JSON. In Express, use express.raw({ type: "*/*" }).');
}

function decodeSecret(secret) {
  const [, encoded] = /^(?:whsec_)?([A-Za-z0-9+/]{2,})=*$/.exec(typeof secret === "string" ? secret.trim() : "") ?? [];
  if (!encoded) throw new TypeError("The webhook secret must be whsec_ followed by base64.");
  return Buffer.from(encoded, "base64");
}
