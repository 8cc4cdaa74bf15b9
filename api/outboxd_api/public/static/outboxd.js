// The browser client, for pages that import it from this server. `client/` is the JavaScript package's browser part.

import { Outbox as PackagedOutbox } from "./client/outbox.js";

/** Its `url` defaults to the server that this module came from. */
export class Outbox extends PackagedOutbox {
  constructor({ url = new URL("..", import.meta.url), ...options }) {
    super({ url, ...options });
  }
}
