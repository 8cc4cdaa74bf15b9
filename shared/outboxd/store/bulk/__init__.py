"""SQL for bulk actions: replay, cancel and resolve."""
