"""The routes of the public API. Each parses a request, calls a use case and renders the result."""
