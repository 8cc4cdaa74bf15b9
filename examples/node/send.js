// Send an order's invoice once, however often this runs: node send.js ADDRESS ORDER

import { Client, FileDrafts, attachment, keyFromName } from "outboxd-client";

const [to, order] = process.argv.slice(2);
const client = new Client({ url: process.env.API_URL, apiKey: process.env.API_KEY, drafts: new FileDrafts("drafts") });

await client.resume(); // Retry whatever was unconfirmed when this program last stopped.

const message = {
  to,
  subject: `Invoice for order ${order}`,
  text: "Your invoice is attached.",
  attachments: [attachment("invoice.csv", "item,total\ntea,4.50\n")],
};
const result = await client.send(message, { key: keyFromName(`invoice/${order}`) });

if (result.state === "confirmed") {
  console.log(result.replayed ? "Already accepted as" : "Accepted as", result.receipt.id);
} else {
  console.error(`The message is ${result.state}: ${result.problem?.detail}`);
  process.exitCode = 1;
}
