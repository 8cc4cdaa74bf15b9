"""Makes and hashes the secrets behind API keys, browser tokens, operator keys and console sessions."""

import hashlib
import secrets


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def hash_secret(secret: str) -> bytes:
    """Return the hash that is stored in place of a secret. Secrets have 256 random bits, so a fast hash is safe."""
    return hashlib.sha256(secret.encode()).digest()
