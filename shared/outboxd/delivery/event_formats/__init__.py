"""Reads each provider's events. Fields and kinds of event that we have no use for are ignored."""
