"""One client's conversation: each command's handler returns its reply, or raises Refusal or Hangup."""

import asyncio
import ssl
import time
from collections.abc import Callable

from prometheus_client import Counter

from outboxd.errors import OutboxdError, Unauthorized
from outboxd.mail.raw import MAX_RAW
from outboxd.mail.request_fields import MAX_RECIPIENTS
from outboxd.runtime.logs import log
from outboxd_api.smtp import commands
from outboxd_api.smtp.channel import Channel
from outboxd_api.smtp.replies import Hangup, Refusal, reply_to
from outboxd_api.smtp.submitter import Envelope, Submitter

LOGIN_SECONDS = 60
IDLE_SECONDS = 300  # RFC 5321 asks for five minutes.
MAX_FAILED_LOGINS = 3
FAILED_LOGIN_DELAY_SECONDS = 0.5
MAX_COMMANDS_BEFORE_LOGIN = 20
MAX_COMMANDS_FOR_A_MAIL = 2_000

_OK = "250 2.0.0 Ok"
_EXTENSIONS = ("PIPELINING", f"SIZE {MAX_RAW}", "8BITMIME", "SMTPUTF8", "ENHANCEDSTATUSCODES")
_FAILED_LOGINS = Counter("outboxd_smtp_failed_logins", "Logins with a wrong password.")


class Session:
    def __init__(
        self, channel: Channel, submitter: Submitter, tls: ssl.SSLContext | None, has_room: Callable[[int], bool]
    ) -> None:
        self.channel, self._submitter, self._tls, self._has_room = channel, submitter, tls, has_room
        self.account_id: int | None = None  # Once it has logged in.
        self._password = ""
        self._envelope: Envelope | None = None
        self._greeted = False
        self._login_by = time.monotonic() + LOGIN_SECONDS
        self._commands_left, self._failed_logins = MAX_COMMANDS_BEFORE_LOGIN, 0
        self._ending: Hangup | None = None

    def end(self, hangup: Hangup) -> None:
        """Hang up as soon as no mail is under way."""
        self._ending = hangup
        if not self._envelope:
            self.channel.interrupt(hangup)

    async def run(self) -> None:
        channel = self.channel
        channel.reply("220 outboxd ESMTP")
        try:
            while not (self._ending and not self._envelope):
                channel.reply(await self._answer(await self._read_line()))
            raise self._ending
        except Hangup as hangup:
            if hangup.args:
                channel.reply(str(hangup))
        finally:
            channel.close()

    async def _read_line(self) -> bytes:
        deadline = self._login_by if self.account_id is None else time.monotonic() + IDLE_SECONDS
        return await self.channel.read_line(deadline)

    async def _answer(self, line: bytes) -> str:
        self._commands_left -= 1
        if self._commands_left < 0:
            raise Hangup("421 4.7.0 Too many commands with no mail. Connect again.")
        try:
            verb, _, argument = line.decode().partition(" ")
        except UnicodeDecodeError:
            return "500 5.5.2 A command must be UTF-8."
        try:
            return await self._dispatch(verb.upper(), argument.strip())
        except Refusal as refusal:
            return str(refusal)
        except OutboxdError as error:
            return reply_to(error)

    async def _dispatch(self, verb: str, argument: str) -> str:
        match verb:
            case "MAIL":
                return await self._mail(argument)
            case "RCPT":
                return self._rcpt(argument)
            case "DATA":
                return await self._data()
            case "EHLO" | "HELO":
                self._greeted, self._envelope = True, None
                return self._extensions() if verb == "EHLO" else "250 outboxd"
            case "AUTH":
                return await self._auth(argument)
            case "STARTTLS":
                return await self._start_tls()
            case "RSET":
                self._envelope = None
                return _OK
            case "NOOP":
                return _OK
            case "VRFY":
                return "252 2.0.0 Send a mail to find out."
            case "QUIT":
                raise Hangup("221 2.0.0 Bye")
        return "500 5.5.1 No such command."

    def _must_start_tls(self) -> bool:
        return self._tls is not None and not self.channel.is_encrypted

    def _extensions(self) -> str:
        last = "STARTTLS" if self._must_start_tls() else "AUTH PLAIN LOGIN"
        return "".join(f"250-{line}\r\n" for line in ("outboxd", *_EXTENSIONS)) + f"250 {last}"

    async def _start_tls(self) -> str:
        """Return the reply to the first command under TLS, since the handshake itself has none."""
        if not self._tls:
            return "502 5.5.1 This port has no TLS."
        if self.channel.is_encrypted:
            return "503 5.5.1 TLS is already on."
        self.channel.reply("220 2.0.0 Ready for TLS")
        await self.channel.start_tls(self._tls)
        self._greeted = False
        return await self._answer(await self._read_line())

    async def _auth(self, argument: str) -> str:
        if self._must_start_tls():
            return "530 5.7.0 Send STARTTLS first."
        if not self._greeted or self.account_id is not None:
            return "503 5.5.1 AUTH comes once, after EHLO."
        password = await self._ask_password(argument)
        try:
            principal = await self._submitter.principal(password)
        except Unauthorized:
            return await self._fail_login()
        except OutboxdError as error:
            return f"454 4.7.0 {error}"
        if not self._has_room(principal.account_id):
            raise Hangup("421 4.7.0 This account has too many connections. Use fewer at once.")
        self.account_id, self._password, self._commands_left = principal.account_id, password, MAX_COMMANDS_FOR_A_MAIL
        return "235 2.7.0 Ok"

    async def _ask_password(self, argument: str) -> str:
        mechanism, _, initial = argument.partition(" ")
        if mechanism.upper() == "PLAIN":
            return commands.plain_password(await self._response("", initial))
        if mechanism.upper() == "LOGIN":
            await self._response("VXNlcm5hbWU6", initial)  # "Username:"
            return await self._response("UGFzc3dvcmQ6")  # "Password:"
        raise Refusal("504 5.5.4 Use AUTH PLAIN or AUTH LOGIN.")

    async def _response(self, challenge: str, given: str = "") -> str:
        if not given:
            self.channel.reply(f"334 {challenge}")
        return commands.decode_response(given.strip().encode() or await self._read_line())

    async def _fail_login(self) -> str:
        _FAILED_LOGINS.inc()
        log.info("smtp.login_failed", peer=self.channel.peer)
        self._failed_logins += 1
        await asyncio.sleep(FAILED_LOGIN_DELAY_SECONDS)
        if self._failed_logins == MAX_FAILED_LOGINS:
            self.end(Hangup("421 4.7.0 Too many failed logins."))
        return "535 5.7.8 The password must be an API key that has not been revoked. The user name is ignored."

    async def _mail(self, argument: str) -> str:
        if self.account_id is None:
            first = "Send STARTTLS, then log" if self._must_start_tls() else "Log"
            return f"530 5.7.0 {first} in with AUTH. The password is an API key."
        if self._envelope:
            return "503 5.5.1 A mail is already under way."
        sender, size = commands.parse_mail(argument)
        # Looked up for each mail, because a connection may outlive its key or the account's settings.
        self._envelope = Envelope(await self._submitter.principal(self._password), sender, size)
        return "250 2.1.0 Ok"

    def _rcpt(self, argument: str) -> str:
        if not self._envelope:
            return "503 5.5.1 Send MAIL first."
        address = commands.parse_rcpt(argument)
        if len(self._envelope.recipients) >= MAX_RECIPIENTS:
            return f"452 4.5.3 A mail may have at most {MAX_RECIPIENTS} recipients. Send the rest in another."
        self._envelope.recipients.append(address)
        return "250 2.1.5 Ok"

    async def _data(self) -> str:
        if not (self._envelope and self._envelope.recipients):
            return "503 5.5.1 Send MAIL and a valid RCPT first."
        self.channel.reply("354 End the mail with <CR><LF>.<CR><LF>")
        reply = await self._submitter.submit(self._envelope, self.channel)
        self._envelope, self._commands_left = None, MAX_COMMANDS_FOR_A_MAIL
        return reply
