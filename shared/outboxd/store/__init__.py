"""All of outboxd's SQL, and no rules. Each function takes a connection with an open transaction."""
