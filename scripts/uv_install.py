"""Runs `uv pip install ARGUMENTS...` for this Python, with the indexes, certificates and proxy that pip would use.

uv does not read pip's configuration. A UV_* variable that is already set is left as it is.
"""

import ast
import math
import os
import subprocess
import sys
from pathlib import Path

# pip's options, and the variables that say the same to uv.
VARIABLES = {
    "index-url": ["UV_INDEX_URL"],
    "extra-index-url": ["UV_EXTRA_INDEX_URL"],
    "find-links": ["UV_FIND_LINKS"],
    "trusted-host": ["UV_INSECURE_HOST"],
    "timeout": ["UV_HTTP_TIMEOUT"],
    "default-timeout": ["UV_HTTP_TIMEOUT"],
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
}
# pip takes a version from whichever index has it, and trusts both its own authorities and the system's.
LIKE_PIP = {"UV_INDEX_STRATEGY": "unsafe-best-match", "UV_TLS_CA_STORE": "system,bundled"}


def pip_options() -> dict[str, str]:
    """Return the options that `pip install` would take from its files and variables."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = subprocess.check_output(command, env=os.environ | {"PIP_QUIET": "0", "PIP_VERBOSE": "0"}, text=True)
    entries = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        key.removeprefix(section): value
        for section in ("global.", "install.", ":env:.")  # The later ones win.
        for key, text in entries.items()
        if key.startswith(section) and (value := ast.literal_eval(text))
    }


def uv_environment(options: dict[str, str]) -> dict[str, str]:
    """Return uv's variables. Arguments would show an index's password to every user of the machine."""
    from_pip = {
        name: as_uv_reads_it(option, options[option]) for option in options for name in VARIABLES.get(option, [])
    }
    own = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
    return dict(os.environ) | LIKE_PIP | {name: value for name, value in from_pip.items() if value} | own


def as_uv_reads_it(option: str, value: str) -> str:
    if option == "find-links":  # pip passes over a folder that is missing, where uv would stop.
        links = [link if "://" in link else Path(link).expanduser() for link in value.split()]
        return ",".join(str(link) for link in links if isinstance(link, str) or link.exists())
    if option.endswith("timeout"):
        return str(math.ceil(float(value)))
    if option.endswith("cert"):
        return str(Path(value).expanduser())
    return " ".join(value.split())


if __name__ == "__main__":
    options = pip_options()
    uv = str(Path(sys.executable).with_name("uv"))
    offline = ["--no-index"] if options.get("no-index", "").lower() in ("1", "true", "yes", "on") else []
    os.execve(uv, [uv, "pip", "install", "--python", sys.executable, *offline, *sys.argv[1:]], uv_environment(options))
