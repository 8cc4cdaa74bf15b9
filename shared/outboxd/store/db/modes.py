"""The kinds of transaction, and the Postgres settings of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

from sqlalchemy import Connection

Work = TypeVar("Work", bound=Callable[..., Any])

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_ALWAYS = {"search_path": "outboxd", "timezone": "UTC", "jit": "off"}


@dataclass(frozen=True)
class Mode:
    settings: dict[str, str]
    deadline_seconds: float | None = None
    one_statement: bool = False

    @cached_property
    def begin_in_any_session(self) -> str:
        """The SQL that begins the transaction. It leaves nothing in the session, so it works through PgBouncer."""
        return "; ".join([_BEGIN, *_sets("LOCAL", self.settings)])

    @cached_property
    def begin_in_own_session(self) -> str:
        """The same for a session that has SESSION_SETTINGS: only the differences are sent."""
        different = {name: value for name, value in self.settings.items() if INDEX_ONLY.settings.get(name) != value}
        unwanted = [f"SET LOCAL {name} TO DEFAULT" for name in INDEX_ONLY.settings if name not in self.settings]
        return "" if self.one_statement else "; ".join([_BEGIN, *_sets("LOCAL", different), *unwanted])


def _sets(reach: str, settings: dict[str, str]) -> list[str]:
    return [f"SET {reach} {name} = '{value}'" for name, value in settings.items()]


# A frozen process must not keep its locks.
_BOUNDED = _ALWAYS | {"lock_timeout": "2s", "idle_in_transaction_session_timeout": "10s", "tcp_user_timeout": "10s"}

# The default. A queue swings between empty and huge faster than its statistics do, so the planner may only use indexes.
INDEX_ONLY = Mode(
    _BOUNDED
    | {"statement_timeout": "8s", "plan_cache_mode": "force_generic_plan"}
    | {f"enable_{step}": "off" for step in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "material")},
    deadline_seconds=10,
)
# For work that is a single statement, and so needs no BEGIN or COMMIT. It saves two round trips of three.
ONE_STATEMENT = Mode(INDEX_ONLY.settings, INDEX_ONLY.deadline_seconds, one_statement=True)
# For reports and searches: the planner is free, and statements may take longer.
SEARCH = Mode(
    _BOUNDED | {"statement_timeout": "60s", "plan_cache_mode": "force_custom_plan", "work_mem": "64MB"},
    deadline_seconds=65,
)
MIGRATION = Mode(_ALWAYS)

SESSION_SETTINGS = "; ".join(
    _sets("SESSION", INDEX_ONLY.settings | {"default_transaction_isolation": "read committed"})
)


def transaction(mode: Mode) -> Callable[[Work], Work]:
    """Declare a function's mode. `Database.run` opens that kind of transaction, and a call in another is an error."""

    def declare(work: Work) -> Work:
        @wraps(work)
        def checked(connection: Connection, *arguments: Any, **options: Any) -> Any:
            if connection.info["mode"].settings is not mode.settings:
                raise RuntimeError(f"{work.__qualname__} was called in a transaction of the wrong mode.")
            return work(connection, *arguments, **options)

        checked.__dict__["mode"] = mode
        return cast(Work, checked)

    return declare
