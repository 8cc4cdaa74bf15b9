"""Breaks things under load, and checks that no mail is lost. See docs/drill.md."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.drill import checker
from tests.drill.mutants import MUTANTS
from tests.drill.run import Pass, run
from tests.support import postfix

FULL = [
    Pass("plain", 60_000, 120),
    Pass("deduping", 40_000, 80),
    Pass("postfix", 10_000, 30),
    Pass("failover", 15_000, 20, 100),
    Pass("resend", 10_000, 12, 100),
]
MAX_CASES_SHOWN = 5


def main():
    parser = argparse.ArgumentParser(prog="./run drill", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--relay", choices=[drill.relay for drill in FULL], action="append", help="only these passes")
    parser.add_argument("--messages", type=positive, help="at least this many in each pass")
    parser.add_argument("--faults", type=positive, help="this many in each pass")
    parser.add_argument("--prove", action="store_true", help="check that the drill fails when a safeguard is removed")
    parser.add_argument("--out", type=Path, default=Path(".outboxd/drill"), help="for the events and the logs")
    options = parser.parse_args()

    # A developer's own settings may name a real database or provider.
    for name in [name for name in os.environ if name.upper().startswith("OUTBOXD_")]:
        del os.environ[name]
    os.environ["OUTBOXD_CONFIG"] = os.devnull
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    sys.stdout.reconfigure(line_buffering=True)

    if options.prove:
        results = [prove(mutant, options) for mutant in MUTANTS]
    else:
        sizes = {name: value for name in ("messages", "faults") if (value := getattr(options, name))}
        drills = [drill._replace(**sizes) for drill in FULL if drill.relay in (options.relay or [drill.relay])]
        if any(drill.relay == "postfix" for drill in drills) and (obstacle := postfix.obstacle()):
            parser.error(f"{obstacle} To leave that pass out, name the others with --relay.")
        results = [not report(drill.relay, drill, options) for drill in drills]
    print("Passed." if all(results) else "FAILED.")
    return 0 if all(results) else 1


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def prove(mutant, options):
    with tempfile.TemporaryDirectory() as source:
        mutant.write(Path(source))
        noticed = mutant.breaks in report(mutant.name, mutant.drill, options, source)
    print(f"  {mutant.breaks} {'noticed, as it must' if noticed else 'DID NOT NOTICE'}\n")
    return noticed


def report(name, drill, options, source=None):
    """Runs a pass, prints its figures, and returns its violations."""
    folder = options.out / f"{name}-seed-{options.seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    print(f"{name}: seed {options.seed}, at least {drill.messages:,} messages, {drill.faults} faults")
    print(f"  events and logs: {folder}")
    began = time.monotonic()
    history = run(drill, options.seed, folder, source)
    figures, violations = checker.figures(history), checker.violations(history)

    sent, confirmed = figures["messages"], figures["confirmed_by_first_call"]
    print(f"  {sent:,} messages and {figures['faults']} faults in {time.monotonic() - began:.0f} s")
    print(f"  faults: {_listed(Counter(sorted(history.fired)))}")
    print(f"  availability: {confirmed:,} confirmed by their first call ({confirmed / sent:.3%}),", end=" ")
    print(f"{figures['unresolved']:,} unresolved after one more")
    print(f"  states: {_listed(figures['states'])}")
    print(f"  copies: {figures['recipients_reached']:,} recipients reached, {figures['extra_copies']:,} extra")
    print(f"  correctness: {'VIOLATED' if violations else 'every invariant holds'}")
    for invariant, cases in violations.items():
        print(f"    {invariant}: {len(cases):,}", *cases[:MAX_CASES_SHOWN], sep="\n      ")
    return violations


def _listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


sys.exit(main())
