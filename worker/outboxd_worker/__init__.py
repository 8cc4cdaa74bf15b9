"""Claims outbox rows, sends their mail and settles the results."""
