"""The use cases. Each applies the rules to stored data in one transaction, with its audit entry."""
