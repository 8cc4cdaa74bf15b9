"""SQL for accounts, their credentials, and operators."""
