"""`outboxd prune`."""

from outboxd.config.settings import load_settings
from outboxd.services.retention import Sweep
from outboxd_cli.connecting import actor, admin_context
from outboxd_cli.terminal import AsJson, print_json, print_table


def prune(as_json: AsJson = False) -> None:
    """Remove data whose retention time has passed, as workers do by themselves. Unfinished and held mail stays."""
    sweep = Sweep(load_settings())
    with admin_context() as context:
        while not sweep.done:
            context.database.run(sweep.next_batch)
        context.database.run(sweep.record, actor())
    if as_json:
        print_json(sweep.removed)
    else:
        print_table(["What", "Pruned"], sweep.removed.items())
