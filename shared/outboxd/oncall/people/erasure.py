"""Erases a person: cancels their waiting mail, then removes them from every table in one transaction."""

from collections.abc import Collection, Sequence

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.model import Delivery
from outboxd.errors import WrongState, require_text
from outboxd.mail.addresses import parse_address
from outboxd.mail.person import Person
from outboxd.oncall.context import AdminContext
from outboxd.oncall.people import redacting
from outboxd.oncall.people.survey import Survey, accounts_in, parse_person, survey
from outboxd.runtime.chunks import chunks
from outboxd.runtime.ids import new_id
from outboxd.services.save import save_deliveries
from outboxd.store import audit, erased_addresses, suppressions
from outboxd.store.db import SEARCH, transaction
from outboxd.store.identity import accounts
from outboxd.store.identity.accounts import Account
from outboxd.store.people import places, rewrite, search
from outboxd.store.queue import deliveries
from outboxd.store.suppressions import SuppressionFilter

CHUNK = 500
MAX_IDS_SHOWN = 10


class Erasure(Struct, kw_only=True):
    """What an erasure did or, in a preview, would do."""

    messages: int = 0  # Those that name the person. Their content and metadata go.
    cancelled: int = 0  # Those of them that were waiting.
    other_recipients: int = 0  # Other people who were still to get one of those.
    other_records: int = 0  # Other messages' histories, webhooks, audit entries and so on.
    suppressions: int = 0  # They stay, as hashes.
    accounts: list[str] = []  # Those that had the person as a default recipient or an allowed sender.
    being_sent: list[str] = []  # These messages are left as they are. Erase again once their attempts have ended.

    def figures(self) -> dict[str, str]:
        """Return the report for people to read."""
        counts = {
            "Messages that name the person": self.messages,
            "Of those, waiting and so cancelled": self.cancelled,
            "Other recipients whose mail is cancelled": self.other_recipients,
            "Other records that mention the person": self.other_records,
            "Suppressions, which stay as hashes": self.suppressions,
        }
        lists = {
            "Accounts that list the address": self.accounts,
            "Being sent now, and so left for later": self.being_sent[:MAX_IDS_SHOWN],
        }
        shown = {label: f"{count:,}" for label, count in counts.items()}
        return shown | {label: ", ".join(entries) for label, entries in lists.items() if entries}


def preview(context: AdminContext, recipient: str, account: str | None) -> Erasure:
    return context.database.run(_preview, _survey(context, recipient, account))


def erase(context: AdminContext, recipient: str, account: str | None, reason: str) -> Erasure:
    """Erase the person. It is safe to repeat, and must be repeated if the result has messages `being_sent`."""
    reason = require_text("reason", reason)
    found, report = _survey(context, recipient, account), Erasure()
    reason = found.person.without_names(found.person.without_address(reason, new_id()))
    # Short transactions come first, so that the long one locks no mail that a worker is waiting for.
    for chunk in chunks(sorted(found.named), CHUNK):
        context.database.run(_cancel, context.actor, reason, found.person, chunk, report)
    context.database.run(_erase, context.actor, reason, found, report)
    return report


def _survey(context: AdminContext, recipient: str, name: str | None) -> Survey:
    person, run = parse_person(recipient), context.database.run
    account = None if name is None else run(context.account, require_text("account", name))
    for one in run(accounts_in, account):
        if person.has_address(parse_address(one.sender)):
            raise WrongState(
                f"That is the default sender of the account {one.name}, so nearly all of its mail would be erased. "
                "Give the account another sender first, or delete the account."
            )
    return run(survey, person, account)


@transaction(SEARCH)
def _preview(connection: Connection, found: Survey) -> Erasure:
    search.allow_long_statements(connection)
    report = Erasure()
    for chunk in chunks(sorted(found.named | found.quoting), CHUNK):
        for delivery in deliveries.load(connection, chunk):
            if _is_being_sent(delivery, found.named):
                report.being_sent.append(delivery.message_id)
            elif delivery.message_id in found.named:
                report.messages += 1
                _count_if_waiting(delivery, found.person, report)
    ready = _without(found, report.being_sent)
    for one in accounts_in(connection, found.account):
        report.accounts += [one.name] if _lists_without(one, found.person) else []
        entries = suppressions.search(connection, SuppressionFilter(one.id, found.person.address))
        report.suppressions += sum(not entry.erased for entry in entries)
    report.other_records = len(ready.quoting) + redacting.count(connection, places.OTHERS, ready)
    return report


def _cancel(
    connection: Connection, actor: str, reason: str, person: Person, message_ids: Sequence[str], report: Erasure
) -> None:
    waiting = []
    for delivery in deliveries.lock(connection, list(message_ids)):
        if delivery.pending() and not _is_being_sent(delivery, message_ids):
            _count_if_waiting(delivery, person, report)
            delivery.lease = None  # It was at most reserved, and its worker now cannot start it.
            actions.cancel(delivery, "operator")
            waiting.append(delivery)
    save_deliveries(connection, waiting)
    audit.record(connection, actor, "cancel", reason, message_ids=[one.message_id for one in waiting])


@transaction(SEARCH)
def _erase(connection: Connection, actor: str, reason: str, found: Survey, report: Erasure) -> None:
    search.allow_long_statements(connection)
    for chunk in chunks(sorted(found.named | found.quoting), CHUNK):
        locked = deliveries.lock(connection, chunk)
        report.being_sent += [one.message_id for one in locked if _is_being_sent(one, found.named)]
        # An attempt may have ended since the first pass, or someone may have replayed a message.
        if waiting := [one.message_id for one in locked if one.message_id in found.named and one.pending()]:
            _cancel(connection, actor, reason, found.person, waiting, report)
    ready = _without(found, report.being_sent)
    report.messages = len(ready.named)

    detail = {"messages": report.messages, "cancelled": report.cancelled, "being_sent": len(report.being_sent)}
    audit.record(connection, actor, rewrite.AUDIT_ACTION, reason, detail | _account_detail(found.account))
    for chunk in chunks(sorted(ready.named), CHUNK):
        deliveries.erase(connection, chunk)
        audit.record(connection, actor, "erase", reason, message_ids=chunk)
    erased_addresses.lock(connection, found.person.address)  # So that no unsubscribe writes it behind us.
    redacting.redact_history(connection, ready)
    changed = redacting.redact_others(connection, ready)
    report.other_records = len(ready.quoting) + len(changed)
    report.suppressions = suppressions.erase(connection, found.person.address, found.account_id)

    have_tokens = {row.account_id for table, row in changed if table in ("scopes", "credentials")}
    for account in accounts_in(connection, found.account):
        if (listed := _lists_without(account, found.person)) or account.id in have_tokens:
            report.accounts += [account.name] if listed else []
            # The write also outdates the tokens that the API has cached.
            account = accounts.lock(connection, account.name, even_if_closed=True)
            accounts.update(
                connection, account.name, {"notify": account.notify} | _lists_without(account, found.person)
            )


def _is_being_sent(delivery: Delivery, cancellable: Collection[str]) -> bool:
    """A worker writes its own copy of a leased message back, unless the lease was only reserved and is cancelled."""
    return bool(delivery.lease and (delivery.lease.started or delivery.message_id not in cancellable))


def _count_if_waiting(delivery: Delivery, person: Person, report: Erasure) -> None:
    report.cancelled += bool(pending := delivery.pending())
    report.other_recipients += sum(not person.has_address(one.address) for one in pending)


def _without(found: Survey, message_ids: Collection[str]) -> Survey:
    return found._replace(named=found.named.difference(message_ids), quoting=found.quoting.difference(message_ids))


def _lists_without(account: Account, person: Person) -> dict[str, list[str]]:
    """Return those of the account's lists that have the person, without them."""
    kept = {
        "notify": [one for one in account.notify if not person.has_address(parse_address(one))],
        "allowed_senders": [one for one in account.allowed_senders if not person.has_address(one)],
    }
    return {name: entries for name, entries in kept.items() if entries != getattr(account, name)}


def _account_detail(account: Account | None) -> dict[str, str]:
    return {"account": account.name} if account else {}
