"""The admin API: what the command line does, for scripts that have a key but no database URL."""
