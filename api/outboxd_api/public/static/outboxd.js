// The browser client, for pages that import it from this server. `client/` is a link to the JavaScript package.

import { Outbox as PackagedOutbox } from "./client/outbox.js";

/** Its `url` defaults to the server that this module came from. */
export class Outbox extends PackagedOutbox {
  constructor({ url = new URL("..", import.meta.url), ...options }) {
    super({ url, ...options });
  }
}
