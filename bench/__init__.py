"""outboxd against the fastest Python peer that we found. README.md has the method."""
