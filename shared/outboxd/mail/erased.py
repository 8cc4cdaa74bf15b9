"""What erasure leaves in place of a person's data. The database function `redact` accepts these and nothing else."""

import hashlib

NAME = "[erased]"
PATTERN = r"\[erased(?::[0-9a-f]{64})?\]|erased-[0-9a-f]{8}@erased\.invalid"


def address(original: str, salt: str) -> str:
    """Return a placeholder address. With a message's ID as the salt, a late bounce can still find its recipient."""
    digest = hashlib.sha256(f"{salt} {original.lower()}".encode()).hexdigest()
    return f"erased-{digest[:8]}@erased.invalid"


def identifier(original: str) -> str:
    """Return the hash that stands for an idempotency key or a user, and by which either is still found."""
    return f"[erased:{hashlib.sha256(original.encode()).hexdigest()}]"
