"""Makes and hashes the secrets behind API keys, browser tokens, operator keys and console sessions."""

import base64
import hashlib
import secrets


def new_secret(prefix: str, entropy: bytes | None = None) -> str:
    return f"{prefix}_{base64.urlsafe_b64encode(entropy or secrets.token_bytes(32)).decode().rstrip('=')}"


def hash_secret(secret: str) -> bytes:
    """Return the hash that is stored in place of a secret. Secrets have 256 random bits, so a fast hash is safe."""
    return hashlib.sha256(secret.encode()).digest()
