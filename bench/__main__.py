"""./run bench [SCENARIO ...]"""

import dataclasses
import json
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from bench import report
from bench.lab import POSTGRES_SETTINGS, Lab
from bench.scenarios import GROUPS, NEED_LINUX, NEED_WRK, SCENARIOS
from outboxd.errors import OutboxdError
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.valkey import Valkey


def bench(
    scenarios: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(SCENARIOS | GROUPS)}.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Run every scenario.")] = False,
    repeat: Annotated[int, typer.Option(min=1, help="Run this many rounds, and report medians.")] = 1,
    scale: Annotated[float, typer.Option(min=0.001, help="Multiply sizes and durations by this.")] = 1,
    save: Annotated[Path | None, typer.Option("--json", dir_okay=False, help="Save every round here.")] = None,
) -> None:
    """Measure outboxd and the baseline in turn. With no scenario named, run those that compare the two."""
    asked = GROUPS if everything else scenarios or ["baseline"]
    names = [name for one in asked for name in GROUPS.get(one, [one])]
    _check_arguments(set(names), save)
    tempfile.tempdir = os.environ.get("TMPDIR", "/var/tmp")  # /tmp is often memory, where fsync costs nothing.
    try:
        with Postgres(settings=POSTGRES_SETTINGS) as postgres, Valkey() as valkey:
            rounds = [_run_round(Lab(postgres.url, valkey.url, scale), names) for _ in range(repeat)]
    except OutboxdError as error:
        sys.exit(str(error))

    rows = report.medians(rounds)
    machine = f"{os.cpu_count()} cores, {platform.machine()} {platform.system()}, Python {platform.python_version()}"
    Console(width=160).print(report.table(rows))
    print(f"Every message arrived once. {machine}. Rounds: {repeat}. Scale: {scale:g}.")
    if save:
        results = {"machine": machine, "scale": scale, "medians": rows, "rounds": rounds}
        save.write_text(json.dumps(results, indent=2, default=dataclasses.asdict) + "\n")


def _check_arguments(names: set[str], save: Path | None) -> None:
    if unknown := names - SCENARIOS.keys():
        sys.exit(f"No such scenario: {', '.join(sorted(unknown))}. Choose from: {', '.join(SCENARIOS | GROUPS)}.")
    if names & NEED_WRK and not shutil.which("wrk"):
        sys.exit("These scenarios need wrk. Install it with `apt-get install wrk` or `brew install wrk`.")
    if names & NEED_LINUX and platform.system() != "Linux":
        sys.exit(f"These scenarios read /proc, so they need Linux: {', '.join(sorted(names & NEED_LINUX))}.")
    if save and not save.parent.is_dir():
        sys.exit(f"Cannot save to {save}: there is no folder {save.parent}.")


def _run_round(lab: Lab, names: list[str]) -> list[report.Row]:
    rows = []
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        for row in SCENARIOS[name](lab):
            print("  " + "  ".join(filter(None, row.cells())), file=sys.stderr)
            rows.append(row)
    return rows


if __name__ == "__main__":
    typer.run(bench)
