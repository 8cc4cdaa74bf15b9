// Arguments: URL KEY FILE. Posts the file whole, in chunks, and after 100 Continue. Prints each status.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";

const [url, key, file] = process.argv.slice(2);
const body = readFileSync(file);
const headers = () => ({ Authorization: `Bearer ${key}`, "Idempotency-Key": randomUUID() });

for (const content of [body, new Blob([body]).stream()]) {
  console.log((await fetch(url, { method: "POST", headers: headers(), body: content, duplex: "half" })).status);
}
const post = request(url, { method: "POST", headers: { ...headers(), Expect: "100-continue" } });
post.on("continue", () => post.end(body));
console.log((await once(post, "response"))[0].statusCode);
process.exit();
