"""The states of a message and the rules that change them. No I/O: callers pass in the time."""
