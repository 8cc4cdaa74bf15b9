import gc
import os

from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.services", "tests.support.programs", "tests.support.site", "tests.support.outbox"]
pytest_plugins += ["tests.support.resolver", "tests.support.issuer"]

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")

# A developer's own settings may name a real database or provider. No test may inherit them.
for name in [name for name in os.environ if name.upper().startswith("OUTBOXD_")]:
    del os.environ[name]
os.environ["OUTBOXD_CONFIG"] = os.devnull


def pytest_collection_finish():
    # A full collection would walk every imported object, and stall the stand-in servers' threads meanwhile.
    gc.freeze()
