// Print each webhook that outboxd sends: node receive.js PORT

import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { InvalidWebhook, verifyWebhook } from "outboxd-client";

const server = createServer(async (request, response) => {
  try {
    const event = verifyWebhook(process.env.WEBHOOK_SECRET, request.headers, await buffer(request));
    console.log(event.type, event.data.recipient);
    response.writeHead(204).end();
  } catch (error) {
    console.error(error.message);
    response.writeHead(error instanceof InvalidWebhook ? 400 : 500).end();
  }
});
server.listen(Number(process.argv[2]), "127.0.0.1", () => console.log("Listening."));
