"""The faults. Importing a module registers its own."""

from tests.drill.faults import endpoints, intake, providers, stores, workers
from tests.drill.faults.registry import FAULTS, Fault

__all__ = ["FAULTS", "Fault", "endpoints", "intake", "providers", "stores", "workers"]
