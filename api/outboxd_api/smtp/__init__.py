"""SMTP submission: another way in to the service that the HTTP API posts to."""
