"""The JavaScript client's browser modules. This file puts them in outboxd's wheel, for the API to serve."""
