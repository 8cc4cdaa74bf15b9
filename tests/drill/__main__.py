"""Breaks things under load, and checks that no mail is lost. See docs/drill.md."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.drill.checker import Verdict
from tests.drill.mutants import MUTANTS
from tests.drill.passes import PASSES
from tests.drill.run import run
from tests.drill.source import copy_source

MAX_CASES_SHOWN = 5
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main():
    parser = argparse.ArgumentParser(prog="./run drill", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pass", "--relay", dest="passes", choices=PASSES, action="append", help="only these passes")
    parser.add_argument("--messages", type=positive, help="at least this many in each pass")
    parser.add_argument("--faults", type=positive, help="this many in each pass")
    parser.add_argument("--prove", action="store_true", help="check that the drill fails when a safeguard is removed")
    parser.add_argument("--out", type=Path, default=Path(".outboxd/drill"), help="for the events and the logs")
    options = parser.parse_args()

    # A developer's own settings may name a real database or provider.
    for name in [name for name in os.environ if name.upper().startswith("OUTBOXD_")]:
        del os.environ[name]
    os.environ["OUTBOXD_CONFIG"] = os.devnull
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    sys.stdout.reconfigure(line_buffering=True)

    if options.prove:
        noticed = [prove(mutant, options) for mutant in MUTANTS]
        passed = all(noticed)
    else:
        sizes = {name: value for name in ("messages", "faults") if (value := getattr(options, name))}
        drills = [PASSES[name]._replace(**sizes) for name in options.passes or PASSES]
        for drill in drills:
            if obstacle := drill.obstacle():
                parser.error(f"{obstacle} To leave out the {drill.name} pass, name the others with --pass.")
        passed = run_all(drills, options)
    print("Passed." if passed else "FAILED.")
    return 0 if passed else 1


def interrupt(*_):
    """Only once, because a second signal would cut the cleaning up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise SystemExit("Interrupted.")


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def run_all(drills, options):
    began = time.monotonic()
    verdicts = [report(drill.name, drill, options) for drill in drills]
    messages, faults = (sum(one.figures[name].total() for one in verdicts) for name in ("messages", "faults"))
    print(f"In all: {messages:,} messages and {faults:,} faults in {time.monotonic() - began:.0f} s")
    return not any(verdict.violations for verdict in verdicts)


def prove(mutant, options):
    with tempfile.TemporaryDirectory() as source:
        copy_source(Path(source), mutant.edits)
        noticed = mutant.breaks in report(mutant.name, mutant.drill, options, source).violations
    print(f"  {mutant.breaks} {'noticed, as it must' if noticed else 'DID NOT NOTICE'}\n")
    return noticed


def report(name, drill, options, source=None):
    """Runs a pass, prints its figures, and returns its verdict."""
    folder = options.out / f"{name}-seed-{options.seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    print(f"{name}: seed {options.seed}, at least {drill.messages:,} messages. The evidence is in {folder}")
    began = time.monotonic()

    def say(line):
        print(f"  {time.monotonic() - began:4.0f} s  {line}")

    try:
        verdict = run(drill, options.seed, folder, source, say)
    except Exception:  # The other passes still run.
        verdict = Verdict()
        verdict.note("the_pass_ends", traceback.format_exc())
    say("VIOLATED" if verdict.violations else "every invariant holds")
    for subject, counts in verdict.figures.items():
        total = f" ({counts.total():,})" * (subject != "status samples")
        print(f"  {subject}{total}:", ", ".join(f"{what} {count:,}" for what, count in counts.most_common()))
    for invariant, cases in verdict.violations.items():
        print(
            f"  {invariant} is broken: {verdict.violation_counts[invariant]:,}", *cases[:MAX_CASES_SHOWN], sep="\n    "
        )
        (folder / f"{invariant}.txt").write_text("".join(f"{case}\n" for case in cases))
    return verdict


sys.exit(main())
