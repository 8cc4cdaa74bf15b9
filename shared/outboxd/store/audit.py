"""The audit trail: who did what, when and why. Entries are written in the transaction of the change."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, text

from outboxd.store.codec import to_json

_RECORD = text("""
    INSERT INTO audit (message_id, actor, action, reason, detail)
    SELECT message_id, :actor, :action, :reason, nullif(CAST(:detail AS jsonb), 'null')
    FROM unnest(CAST(:message_ids AS uuid[])) message_id
""")


def record(
    connection: Connection,
    actor: str,
    action: str,
    *,
    reason: str | None = None,
    detail: Mapping[str, object] | None = None,
    message_ids: Sequence[str | None] = (None,),
) -> None:
    """One entry for each message named or, by default, one that is about no message."""
    entry = {"actor": actor, "action": action, "reason": reason, "detail": to_json(detail)}
    connection.execute(_RECORD, entry | {"message_ids": list(message_ids)})
