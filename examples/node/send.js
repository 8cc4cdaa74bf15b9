// Send an order's receipt once, however often this runs: node send.js ADDRESS ORDER

import { Client, FileDrafts, attachment, keyFromName } from "outboxd-client";

const [to, order] = process.argv.slice(2);
const client = new Client({ url: process.env.API_URL, apiKey: process.env.API_KEY, drafts: new FileDrafts("drafts") });

await client.resume(); // Whatever an earlier run left unconfirmed.

const message = {
  to,
  subject: `Receipt for order ${order}`,
  text: "Your receipt is attached.",
  attachments: [attachment("receipt.csv", "item,total\ntea,4.50\n")],
};
const result = await client.send(message, { key: keyFromName(`receipt/${order}`) });

if (result.state === "confirmed") {
  console.log(result.replayed ? "Already accepted as" : "Accepted as", result.receipt.id);
} else {
  console.error(`The message is ${result.state}: ${result.problem?.detail}`);
  process.exitCode = 1;
}
