"""The API that clients post messages to."""
