"""Prepares a mail's HTML for the sandboxed frame that shows it."""

import secrets
from typing import NamedTuple
from urllib.parse import unquote

import nh3

from outboxd.mail.content import Content

MAX_CHARACTERS = 2_000_000
MAX_IMAGE_CHARACTERS = 30_000_000  # In all, because a mail may use one image many times.

_TAGS = nh3.ALLOWED_TAGS | {"style", "font", "tfoot", "section", "main", "address", "big"}
_ATTRIBUTES = {
    "*": {"style", "class", "id", "dir", "lang", "align", "valign", "width", "height", "bgcolor", "border"},
    "a": {"href"},
    "img": {"src", "alt"},
    "font": {"color", "face", "size"},
    "ol": {"start", "type"},
    "table": {"cellpadding", "cellspacing"},
    "td": {"colspan", "rowspan"},
    "th": {"colspan", "rowspan"},
}


class MailView(NamedTuple):
    text: str
    html: str
    links: list[str]
    is_cut: bool


def prepare(mail: Content) -> MailView:
    """Keep the text and layout, embed inline images, and turn each link's target into its tooltip.

    The sandbox and the policy stop every request, but a browser still opens a connection ahead of a link or a frame,
    which tells the sender that someone looked. So none may stay.
    """
    text, html = mail.text or "", mail.html or ""
    files = {file.content_id: file for file in mail.attachments if file.content_id}
    links: dict[str, None] = {}
    marker, room = secrets.token_hex(), MAX_IMAGE_CHARACTERS

    def rewrite(_: str, attribute: str, value: str) -> str | None:
        nonlocal room
        if attribute == "href":
            links[value] = None
            return marker + value
        if attribute != "src" or value.lower().startswith("data:"):
            return value
        scheme, _, content_id = value.strip().partition(":")
        file = files.get(unquote(content_id)) if scheme.lower() == "cid" else None
        if not file or len(file.base64) > room:
            return None
        room -= len(file.base64)
        return f"data:{file.content_type};base64,{file.base64}"

    cleaned = nh3.clean(
        html[:MAX_CHARACTERS],
        tags=_TAGS,
        clean_content_tags={"script", "title"},
        attributes=_ATTRIBUTES,
        attribute_filter=rewrite,
        url_schemes=nh3.ALLOWED_URL_SCHEMES | {"cid", "data"},
        link_rel=None,
    )
    # nh3 cannot rename an attribute. The marker tells a real one from the same words in the text.
    cleaned = cleaned.replace(f' href="{marker}', ' title="')
    styled = cleaned and f"<style>a[title] {{ color: #0000ee; text-decoration: underline }}</style>{cleaned}"
    return MailView(text[:MAX_CHARACTERS], styled, list(links), max(len(text), len(html)) > MAX_CHARACTERS)
