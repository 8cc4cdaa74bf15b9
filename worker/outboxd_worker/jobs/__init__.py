"""Background work on Dramatiq, kept off the mail path."""
