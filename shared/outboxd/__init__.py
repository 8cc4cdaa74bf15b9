"""Everything that the API, the worker and the command line share. docs/architecture.md has the map."""
