"""SQL for sources: the table in an application's database, and what we record about it in ours."""
