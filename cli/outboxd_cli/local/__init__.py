"""Real Postgres, Valkey and Mailpit on loopback, without Docker. `outboxd dev`, the tests and the benchmark use it."""
