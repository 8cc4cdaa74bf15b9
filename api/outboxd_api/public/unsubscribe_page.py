"""The page behind an unsubscribe link. It loads nothing and shows no address, because mail gets forwarded."""

import base64
import hashlib
import math
from html import escape

from fastapi.responses import HTMLResponse

from outboxd.errors import NotFound, OutboxdError

_STYLE = """
:root { color-scheme: light dark; font: 1.125rem/1.5 system-ui, sans-serif; }
main { max-width: 30rem; margin: 15vh auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; line-height: 1.25; }
button { font: inherit; font-weight: 600; padding: .6rem 1.4rem; cursor: pointer;
  color: #fff; background: #1d4ed8; border: 1px solid transparent; border-radius: .4rem; }
button:focus-visible { outline: 3px solid CanvasText; outline-offset: 2px; }
"""

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<main>
<h1>{title}</h1>
<p>{text}</p>
{form}
</main>
</html>
"""

# With no action, the form posts to the page's own address, under any prefix.
_FORM = """<form method="post">
<input type="hidden" name="List-Unsubscribe" value="One-Click">
<button type="submit">Unsubscribe</button>
</form>"""

_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
}

_OTHER_MAIL = "Other kinds of mail from this sender are not affected."


def question(stream: str) -> HTMLResponse:
    return _page(f"Unsubscribe from “{stream}”?", f"You will get no more mail of this kind. {_OTHER_MAIL}", _FORM)


def done(stream: str) -> HTMLResponse:
    return _page("You are unsubscribed", f"You will get no more “{stream}” mail. {_OTHER_MAIL}")


def failure(error: OutboxdError) -> HTMLResponse:
    if isinstance(error, NotFound):
        page = _page("This link does not work", "Check that you have the whole link, or use the one in a newer mail.")
    else:
        page = _page("That did not work", "We could not confirm that you are unsubscribed. Please try again.", _FORM)
    page.status_code = error.status
    if error.retry_after is not None:
        page.headers["Retry-After"] = str(math.ceil(error.retry_after))
    return page


def _page(title: str, text: str, form: str = "") -> HTMLResponse:
    return HTMLResponse(_PAGE.format(title=escape(title), text=escape(text), form=form, style=_STYLE), headers=_HEADERS)
