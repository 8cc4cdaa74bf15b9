"""The console, the admin API and the fleet's metrics."""
