"""The kinds of transaction, and the Postgres settings of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

from sqlalchemy import Connection

Work = TypeVar("Work", bound=Callable[..., Any])

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# A database or role may have other defaults for these. Each changes what our SQL means, or how its results are read.
_ALWAYS = {
    "search_path": "outboxd",
    "timezone": "UTC",
    "datestyle": "ISO, MDY",
    "intervalstyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "transform_null_equals": "off",
    "gin_fuzzy_search_limit": "0",
    "exit_on_error": "off",
    "client_min_messages": "warning",  # Only a warning tells of a commit that the standby does not have.
    "jit": "off",
} | {f"enable_{step}": "on" for step in ("indexscan", "indexonlyscan", "nestloop", "sort")}


@dataclass(frozen=True)
class Mode:
    settings: dict[str, str]
    deadline_seconds: float | None = None
    one_statement: bool = False

    @cached_property
    def begin_in_any_session(self) -> str:
        """The SQL that begins the transaction. It leaves nothing in the session, so it works through PgBouncer."""
        return "; ".join([_BEGIN, *_sets("LOCAL", self.settings), _corrections(local=True)])

    @cached_property
    def begin_in_own_session(self) -> str:
        """The same for a session that has SESSION_SETTINGS: only the differences are sent."""
        different = {name: value for name, value in self.settings.items() if INDEX_ONLY.settings.get(name) != value}
        unwanted = [f"SET LOCAL {name} TO DEFAULT" for name in INDEX_ONLY.settings if name not in self.settings]
        return "" if self.one_statement else "; ".join([_BEGIN, *_sets("LOCAL", different), *unwanted])


def _sets(reach: str, settings: dict[str, str]) -> list[str]:
    return [f"SET {reach} {name} = '{value}'" for name, value in settings.items()]


def _corrections(*, local: bool) -> str:
    """Return SQL for two settings that SET cannot handle.

    Every level of synchronous_commit but `off` is durable, and is kept. transaction_timeout is new in Postgres 17.
    """
    return f"""SELECT
        CASE WHEN current_setting('synchronous_commit') = 'off'
            THEN set_config('synchronous_commit', 'on', {local}) END,
        CASE WHEN current_setting('transaction_timeout', true) <> '0'
            THEN set_config('transaction_timeout', '0', {local}) END"""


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
MIGRATION = Mode(_ALWAYS | {"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0"})
# For the commit probe. With this little memory, a small query needs a file beside the tables.
PROBE = Mode(INDEX_ONLY.settings | {"work_mem": "64kB", "temp_tablespaces": ""}, deadline_seconds=2)

_SESSION_ONLY = {"default_transaction_isolation": "read committed", "idle_session_timeout": "0"}
SESSION_SETTINGS = "; ".join([*_sets("SESSION", INDEX_ONLY.settings | _SESSION_ONLY), _corrections(local=False)])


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
