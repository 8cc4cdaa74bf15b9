"""Keeps quota tests independent of the time of day."""


def extend_quota_windows(site):
    """Adds a day to each open window, so that no counter resets during the test. Call it after the first post."""
    assert site.sql("UPDATE meters SET resets_at = resets_at + interval '24 hours' RETURNING name")
