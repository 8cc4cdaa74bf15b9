"""Accepting with OAuth access tokens, compared with an API key on the same API process."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from joserfc import jwt
from joserfc.jwk import RSAKey

from bench import load
from bench.lab import InvalidRun, Lab
from bench.report import Row
from bench.sides import Outboxd
from outboxd_cli.local.ports import HOST

AUDIENCE = "https://mail.example.com"
MANY = 1_000


def accept_tokens(lab: Lab) -> Iterator[Row]:
    with _issuer() as (issuer, sign), Outboxd.running(lab) as side:
        side.run("accounts", "update", "account-0", "--notify", "desk@example.com")
        side.run("oauth-clients", "add", "account-0", "shop")
        side.deployment.environment["OUTBOXD_OAUTH"] = json.dumps({"issuer": issuer, "audience": AUDIENCE})
        side.deployment.environment["OUTBOXD_TOKEN_MESSAGES_PER_MINUTE"] = "1000000"
        url, count = f"http://{HOST}:{side.deployment.serve('api')}", lab.mails(MANY)

        def rate(keys: Sequence[str]) -> float:
            # A user may not choose a recipient, so no post here names one.
            api = load.Api(url, keys)
            used = 0
            while used < 2 * len(keys):  # The first use of each token is not timed.
                if not (posted := load.flood(api, 1, to_notify=True)[0]):
                    raise InvalidRun("No post succeeded.")
                used += posted
            before = side.count_messages()
            successes, seconds = load.flood(api, lab.seconds(3), to_notify=True)
            if not 0 < successes <= side.count_messages() - before:
                raise InvalidRun(f"{successes:,} posts succeeded, and not all were committed.")
            return successes / seconds

        cases = {
            "a client's token": [sign("shop")],
            f"{count:,} tokens of a client": [sign("shop") for _ in range(count)],
            f"{count:,} users' tokens": [sign(f"user-{number}") for number in range(count)],
        }
        for name, tokens in cases.items():
            with_token, with_key = rate(tokens), rate(side.api.keys)  # Side by side, as the tables keep growing.
            yield Row(f"Accept, {name}", "/s", with_token, with_key, "API key", at_least=0.8)

        newcomers = [sign(f"new-{number}") for number in range(5 * MANY)]  # More than can post in a second.
        successes, seconds = load.flood(load.Api(url, newcomers), 1, to_notify=True)
        yield Row("Accept, each a new user's first post", "/s", successes / seconds, with_key, "API key")


@contextlib.contextmanager
def _issuer() -> Iterator[tuple[str, Callable[[str], str]]]:
    """Publishes a key. Yields the issuer's URL, and a function that signs a token for a subject."""
    key = RSAKey.generate_key(2048, {"kid": "bench"})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            """One document serves as both the metadata and the key set."""
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"issuer": url, "jwks_uri": url, "keys": [key.as_dict(False)]}).encode())

    def sign(subject: str) -> str:
        claims = {"iss": url, "aud": AUDIENCE, "client_id": "shop", "sub": subject, "jti": uuid.uuid4().hex}
        return jwt.encode({"alg": "RS256", "typ": "at+jwt", "kid": key.kid}, claims | {"exp": time.time() + 3600}, key)

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        url = f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url, sign
        finally:
            server.shutdown()
