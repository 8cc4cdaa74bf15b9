"""`outboxd list` and `outboxd explain`."""

import sys
from typing import Annotated

import typer

from outboxd.oncall import explain, search
from outboxd.oncall.formatting import pairs
from outboxd.oncall.outcomes import ListedMessage
from outboxd.oncall.source_rows import StillInTable
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_cli.connecting import admin_context
from outboxd_cli.filters import with_filters
from outboxd_cli.sources import print_rows
from outboxd_cli.status import print_advice
from outboxd_cli.terminal import AsJson, badge, print_json, print_table, say, styled

USUAL_LIMIT = 50
PAGE = 5000


@with_filters
def list_messages(
    filters: MessageFilter,
    limit: Annotated[int | None, typer.Option(min=0, help="0 for all. Default: 50, or all with --ids.")] = None,
    only_ids: Annotated[bool, typer.Option("--ids", help="Print only IDs, to pipe into `replay -`.")] = False,
    as_json: AsJson = False,
) -> None:
    """List messages, newest first."""
    most = (USUAL_LIMIT * (not only_ids) if limit is None else limit) or sys.maxsize
    found: list[ListedMessage] = []
    count, cursor = 0, None
    with admin_context() as context:
        while count < most:
            page = search.search(context, filters, min(PAGE, most - count), cursor)
            count, cursor = count + len(page.messages), page.next_cursor
            if only_ids and not as_json:
                sys.stdout.writelines(f"{message.id}\n" for message in page.messages)
            else:
                found += page.messages
            if not cursor:
                break
    if as_json:
        print_json([message.id for message in found] if only_ids else found)
    elif found:
        print_table(
            ["ID", "Outcome", "Accepted", "Account", "Stream", "To", "Key", "Cause"],
            [_row(message, page.filters) for message in found],
        )
        if any(message.outcome.suppressions for message in found):
            print("`outboxd explain ID` gives the command that lifts a suppression.", file=sys.stderr)
    if cursor or not count:
        print("There are more. Use --limit 0 for all." if cursor else "No message matches.", file=sys.stderr)


def explain_message(
    reference: Annotated[
        str,
        typer.Argument(metavar="ID_OR_KEY", help=f"A message's {search.KINDS_OF_ID}."),
    ],
    as_json: AsJson = False,
) -> None:
    """Show what has happened to a message, why it waits, and the next safe step."""
    with admin_context() as context:
        try:
            message = explain.explain(context, reference)
        except StillInTable as found:
            return print_rows(found.rows, as_json)
    if as_json:
        return print_json(message)
    say(badge(message.outcome.state), ": ", message.why)
    say()
    recipients = [
        [r.address, badge(r.state), "yes" if r.in_doubt else None, r.cause, message.replies.get(r.address)]
        for r in message.recipients
    ]
    print_table(["Recipient", "State", "In doubt", "Cause", "Last reply"], recipients)
    say()
    facts = {
        "Message ID": message.id,
        "Idempotency key": message.idempotency_key,
        "Notification ID": message.notification_id,
        "Trace ID": message.trace_id,
        "Account": message.account,
        "Stream": message.stream,
        "From": message.sender,
        "Priority": message.priority,
        "Expires": message.expires_at,
        "Metadata": pairs(message.metadata),
    }
    for name, value in facts.items():
        if value:
            say(styled(f"{name:<17}", "dim"), value)
    say()
    events = [[e.at, badge(e.what), e.who, "; ".join(filter(None, [e.text, *e.notes]))] for e in message.timeline]
    print_table(["Time", "Event", "By", "Detail"], [*events, [message.at, badge(message.outcome.state), None, "now"]])
    say()
    say("Next:")
    for step in message.next_steps:
        print_advice(step, "  ")
    return None


def _row(message: ListedMessage, filters: MessageFilter) -> list[object]:
    outcome, others = message.outcome, len(message.recipients) - 1
    to = message.leading_recipient(filters).address + (f" +{others}" if others else "")
    stopped = [f"{one.address} is suppressed" + f" in {one.stream}" * bool(one.stream) for one in outcome.suppressions]
    cause = "; ".join(filter(None, [outcome.cause, *outcome.reported.values(), *stopped]))
    return [
        message.id,
        badge(outcome.state),
        message.accepted_at,
        message.account,
        message.stream,
        to,
        message.idempotency_key,
        cause or None,
    ]
