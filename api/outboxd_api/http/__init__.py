"""HTTP plumbing that the public API and the admin server share."""
