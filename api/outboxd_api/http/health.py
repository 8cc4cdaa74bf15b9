"""Probes for load balancers and orchestrators."""

from fastapi import APIRouter

from outboxd.services.commit_watch import CommitWatch


def router(commit_watch: CommitWatch) -> APIRouter:
    probes = APIRouter(tags=["Health"])

    @probes.get("/healthz", openapi_extra={"security": []})
    async def liveness() -> dict[str, str]:
        """The process answers. It does not ask the database: a restart would not cure that."""
        return {"status": "ok"}

    @probes.get("/readyz", openapi_extra={"security": []}, responses={503: {"description": "Not ready."}})
    async def readiness() -> dict[str, str]:
        """The database has the schema that this release needs, and has just committed a write."""
        await commit_watch.check()
        return {"status": "ok"}

    return probes
