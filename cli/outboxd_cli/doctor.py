"""`outboxd doctor`. The check of Redis is here. The rest are in `*_checks.py` and `oncall/doctor.py`."""

import asyncio
from collections.abc import Iterator

import typer

from outboxd.config.settings import Settings, load_settings
from outboxd.errors import BadSettings
from outboxd.oncall import doctor, source_doctor, unsubscribe_doctor
from outboxd.oncall.doctor import Finding
from outboxd.store.db import Database
from outboxd_cli.provider_checks import check_provider
from outboxd_cli.terminal import AsJson, badge, print_json, say, styled

REDIS_SECONDS = 3


def run_doctor(as_json: AsJson = False) -> None:
    """Check the database, Redis, each source, issuer and provider, sending no mail. Exits 1 if it finds an error."""
    try:
        findings = _check_all(load_settings())
    except BadSettings as error:
        findings = [Finding("settings", "error", str(error), "Correct it in outboxd.toml or in the environment.")]
    if as_json:
        print_json(findings)
    else:
        width = max(len(finding.check) for finding in findings) + 2
        for finding in findings:
            say(badge(finding.level), " " * (9 - len(finding.level)), finding.check.ljust(width), finding.text)
            if finding.fix:
                say(" " * (9 + width), styled(f"Fix: {finding.fix}", "bold"))
    raise typer.Exit(any(finding.level == "error" for finding in findings))


def _check_all(settings: Settings) -> list[Finding]:
    with Database(settings.database_url, prepared_statements=False) as database:
        findings = [*doctor.check_database(database, settings.providers), _check_redis(settings.redis_url)]
        findings += doctor.check_allowlist(database, settings.allow_recipients)
        findings += source_doctor.check_sources(database, settings.sources)
        findings += unsubscribe_doctor.check_links(database, settings.public_url)
    findings += _check_issuers(settings)
    if not settings.providers:
        fix = "Run this where a worker runs, or add [providers.main] to outboxd.toml."
        return [*findings, Finding("providers", "warning", "These settings name none, so none was checked.", fix)]

    async def reach_all() -> list[list[Finding]]:
        return await asyncio.gather(*(check_provider(name, provider) for name, provider in settings.providers.items()))

    for (name, provider), reached in zip(settings.providers.items(), asyncio.run(reach_all()), strict=True):
        findings += [*reached, *doctor.check_dedupe(name, provider, settings)]
    return findings


def _check_issuers(settings: Settings) -> Iterator[Finding]:
    for table, issuer in {"oauth": settings.oauth, "sso": settings.sso}.items():
        if issuer:
            from outboxd_cli.issuer_checks import check_issuer  # Imported here, to keep `outboxd --help` quick.

            yield asyncio.run(check_issuer(table, issuer))


def _check_redis(url: str | None) -> Finding:
    from redis import Redis, RedisError
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    if not url:
        return Finding(
            "redis",
            "warning",
            "These settings name none, so new mail waits for a worker's next poll.",
            "Set redis_url.",
        )
    try:
        timeouts = {"socket_timeout": REDIS_SECONDS, "socket_connect_timeout": REDIS_SECONDS}
        with Redis.from_url(url, retry=Retry(NoBackoff(), 0), **timeouts) as redis:
            redis.ping()
    except (RedisError, OSError, ValueError) as error:  # Its text may quote the URL.
        text = f"It does not answer ({type(error).__name__}). Mail and webhooks still go, a little later."
        return Finding("redis", "error", text, "Check redis_url, and that the server is up.")
    return Finding("redis", "ok", "It answers.")
