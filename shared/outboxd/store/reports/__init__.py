"""SQL that finds and counts messages for people to read."""
