"""The names of accounts, clients and operators."""

import re


def parse_name(given: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", given.strip()):
        raise ValueError("use up to 64 letters, digits and . _ - + @")
    return given.strip()
