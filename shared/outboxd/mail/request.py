"""What a caller may ask us to send. Nothing here depends on the clock or the account."""

from typing import Annotated, Any, Self

from pydantic import (
    Field,
    GetJsonSchemaHandler,
    model_validator,
)
from pydantic_core import CoreSchema

from outboxd.mail.content import COMPOSER_VERSION, Content, Mailbox
from outboxd.mail.headers import MAX_TOTAL, MESSAGE_ID
from outboxd.mail.raw import RawMail
from outboxd.mail.request_fields import (
    MAX_RECIPIENTS,
    MAX_SUBJECT,
    Attachments,
    Body,
    Headers,
    IfUnsure,
    Mailboxes,
    Metadata,
    OptionalMailbox,
    OptionalMailboxes,
    OptionalTime,
    Priority,
    Raw,
    StreamName,
    Subject,
    Traceparent,
)
from outboxd.mail.traces import parse_traceparent
from outboxd.mail.validation import (
    EMPTY_IS_NULL,
    FieldConflict,
    RequestBody,
)

MAX_EXPIRES_IN = 10 * 365 * 86_400

_REPLACED_BY_RAW = frozenset({"sender", "reply_to", "subject", "text", "html", "headers", "attachments"})


class MessageRequest(RequestBody):
    """One email. It needs `text`, `html` or `raw`; every other field has a default, and `null` means the default."""

    sender: OptionalMailbox = Field(
        None,
        alias="from",
        description="By default, the account's sender. Another address must be allowed for the account.",
        examples=["Acme Billing <billing@example.com>"],
    )
    return_path: OptionalMailbox = Field(
        None,
        description="The envelope sender, where an SMTP relay sends bounces. By default, `from`. It must be allowed "
        "for the account, as `from` must. Resend's API always uses its own.",
        examples=["bounces@example.com"],
    )
    to: Mailboxes = Field(
        default_factory=list,
        description=f"One `address` or `Name <address>`, or a list of them; {MAX_RECIPIENTS} in all with `cc` and "
        "`bcc`. Commas do not separate addresses. With no recipient, the mail goes to the account's notify addresses.",
        examples=[["Ada Lovelace <ada@example.com>"]],
    )
    cc: OptionalMailboxes = Field(default_factory=list, description="As `to`.", examples=["accounts@example.com"])
    bcc: OptionalMailboxes = Field(
        default_factory=list, description="As `to`, but named nowhere in the mail.", examples=["archive@example.com"]
    )
    reply_to: OptionalMailboxes = Field(
        default_factory=list, description="Where replies go.", examples=["help@example.com"]
    )
    subject: Subject = Field("New message", description="One line, in any script.", examples=["Your invoice"])
    text: Body | None = Field(
        None, description="The body as plain text. It may be empty only beside `html` or a file.", examples=["Thanks!"]
    )
    html: Body | None = Field(None, description="The body as HTML, sent as given.", examples=["<p>Thanks!</p>"])
    headers: Headers = Field(
        default_factory=dict,
        description=f"More mail headers, with {MAX_TOTAL} characters in all values together. Refused: those that "
        "outboxd writes (but `Message-ID` and `Auto-Submitted`), `Sender`, `Return-Path`, `Resent-*`, signatures, "
        "trace headers and providers' control headers.",
        examples=[{"List-Unsubscribe": "<https://example.com/unsubscribe/7f3a>"}],
    )
    metadata: Metadata = Field(
        default_factory=dict,
        description="Your own labels. They are kept with the message and are not part of the mail.",
        examples=[{"invoice": "1042"}],
    )
    attachments: Attachments = Field(default_factory=list, description="Attached and inline files.")
    raw: Annotated[Raw | None, EMPTY_IS_NULL] = Field(
        None,
        description="A whole MIME mail in base64, in place of `from`, `reply_to`, `subject`, `text`, `html`, `headers` "
        "and `attachments`. Its body is sent unchanged. `to`, `cc`, `bcc` and `return_path` then set only the "
        "envelope, which by default comes from the mail's headers.",
    )
    send_at: OptionalTime = Field(
        None, description="Send no earlier than this. It is the mail's `Date`.", examples=["2030-01-31T09:00:00Z"]
    )
    expires_at: OptionalTime = Field(
        None, description="Do not send after this. It must follow `send_at`.", examples=["2030-02-01T09:00:00+01:00"]
    )
    expires_in: float | None = Field(
        None, gt=0, le=MAX_EXPIRES_IN, description="Seconds until the message expires, in place of `expires_at`."
    )
    stream: StreamName = Field(
        None,
        description="The kind of mail that this is: one of the account's streams. It sets the default priority, the "
        "providers and the quota.",
    )
    priority: Priority = Field(
        None, description="The order among the account's mail. By default, the stream's, or else `normal`."
    )
    if_unsure: IfUnsure = Field(
        None,
        description="When a provider may or may not have taken the mail: `resend` risks a second copy, and `hold` "
        "waits for a person. By default, the account's choice.",
    )
    sensitive: bool = Field(False, description="Never show the content to anyone, and erase it once sent or expired.")
    traceparent: Traceparent = Field(
        None,
        description="A W3C `traceparent`, in place of the request's header. One that is not valid is ignored, and a "
        "retry may have another.",
        examples=["00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"],
    )

    @model_validator(mode="after")
    def _check_across_fields(self) -> Self:
        if self.raw:
            self._complete_raw(self.raw)
        elif self.text is None and self.html is None:
            raise FieldConflict("is required, unless there is html", "text")
        elif not (self.text or self.html or self.attachments):
            raise FieldConflict("must not be empty", "html" if self.text is None else "text")
        if len(self.to) + len(self.cc) + len(self.bcc) > MAX_RECIPIENTS:
            raise FieldConflict(f"to, cc and bcc must have at most {MAX_RECIPIENTS} addresses in all", "to")
        if self.expires_at and self.expires_in:
            raise FieldConflict("give expires_at or expires_in, not both", "expires_in")
        if self.expires_at and self.send_at and self.expires_at <= self.send_at:
            raise FieldConflict("must be later than send_at", "expires_at")
        content_ids = set()
        for index, file in enumerate(self.attachments):
            if file.content_id and file.content_id in content_ids:
                raise FieldConflict("is already used by another file", "attachments", index, "content_id")
            content_ids.add(file.content_id)
        return self

    def _complete_raw(self, mail: RawMail) -> None:
        """Refuse the fields that a raw mail replaces, and take from its headers what the envelope lacks."""
        for name in self.model_fields_set & _REPLACED_BY_RAW:
            if getattr(self, name):
                raise FieldConflict(
                    "cannot be given with raw: put it in the mail", "from" if name == "sender" else name
                )
        if not self.traceparent and (traceparent := mail.value("traceparent")):
            self.traceparent = parse_traceparent(traceparent)
        try:
            if not (self.to or self.cc or self.bcc):
                self.to = [mailbox for name in ("to", "cc", "bcc") for mailbox in mail.addressed(name)]
            if "return_path" not in self.model_fields_set and mail.value("return-path") not in ("", "<>"):
                self.return_path = next(iter(mail.addressed("return-path")), None)
        except ValueError as error:
            raise FieldConflict(str(error), "raw") from None

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        handler.resolve_ref_schema(schema).update(
            anyOf=[{"required": [body], "properties": {body: {"type": "string"}}} for body in ("text", "html", "raw")],
            examples=[{"to": "Ada <ada@example.com>", "subject": "Your invoice", "text": "Thanks for your order."}],
        )
        return schema

    def content(self, *, sender: Mailbox, default_to: list[Mailbox], date: int) -> Content:
        """Return the mail, with the account's defaults filled in. `date` is the time of acceptance."""
        date = max(date, int(self.send_at.timestamp())) if self.send_at else date
        return_path = self.return_path.address if self.return_path else None
        if mail := self.raw:
            message_id = mail.message_id()
            return Content(
                composer=COMPOSER_VERSION,
                date=date,
                sender=mail.authors[0] if mail.authors else self.return_path or sender,
                subject=mail.subject()[:MAX_SUBJECT],
                to=[*self.to, *self.cc, *self.bcc] or default_to,
                headers={MESSAGE_ID: message_id} if message_id else {},
                return_path=return_path,
                raw=mail.stored(),
            )
        return Content(
            composer=COMPOSER_VERSION,
            date=date,
            sender=self.sender or sender,
            subject=self.subject.strip(),
            # An empty alternative is left out, or some readers would show it in place of the other.
            text=(self.text or None) if self.html else (self.text or ""),
            html=self.html or None,
            to=self.to if self.to or self.cc or self.bcc else default_to,
            cc=self.cc,
            bcc=self.bcc,
            reply_to=self.reply_to,
            headers=self.headers,
            attachments=[file.attachment() for file in self.attachments],
            return_path=return_path,
        )
