"""Where a person was, so that an error or a sign-in can take them back there with what they typed."""

import re
from urllib.parse import parse_qsl, urlencode

from fastapi import Request
from starlette.datastructures import QueryParams

from outboxd_api.admin import prefix

_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")
_TYPED = ("reason", "name")


def own_or_home(address: str) -> str:
    return address if _OWN_ADDRESS.fullmatch(address) else "/"


def of(request: Request) -> str:
    """Return the address of the page asked for or, for a form, of the page that it was on."""
    if request.method == "GET":
        return own_or_home(prefix.address_of(request))
    form: QueryParams = request.scope.get("form", QueryParams())
    path, _, query = own_or_home(form.get("page", "")).partition("?")
    typed = {name: form[name] for name in _TYPED if name in form}
    pairs = [(name, value) for name, value in parse_qsl(query) if name not in typed] + list(typed.items())
    return f"{path}?{urlencode(pairs)}" if pairs else path
