"""Who is calling, and the secrets and signatures that prove it."""
