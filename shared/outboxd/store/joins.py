"""A join that the planner cannot get wrong."""


def look_up(alias: str, table: str, condition: str) -> str:
    """A left join that is always one index probe a row.

    Given a plain join to a table that had one row when it was last analysed, Postgres may plan to read all of it for
    each row, and a prepared statement keeps that plan while the table grows.
    """
    return f"LEFT JOIN LATERAL (SELECT * FROM {table} WHERE {condition} LIMIT 1) {alias} ON true"
