"""All of outboxd's SQL, a module for each subject. Every function takes an open transaction."""
