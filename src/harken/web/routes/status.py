"""The routes that report the server's load and configuration."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from harken.web.context import ContextDependency

router = APIRouter(tags=["Server"])


class Health(BaseModel):
    """The state of the job queue."""

    status: str = "ok"
    running: int = Field(description="The number of running jobs, at most 4.")
    waiting: int


class Offer(BaseModel):
    """The server's configuration."""

    library: str | None = Field(description="The name of the directory that `/v1/find` searches.")
    max_upload_bytes: int
    upload_lifetime: float = Field(description="Seconds from an upload's last use to its deletion.")
    model_host: str | None = Field(description="The host of `--api-base`, unless it is loopback.")


@router.get("/health", name="health")
async def get_health(request: Request) -> Health:
    """Return the job counts. This route needs no key, and does not wait for the models."""
    job_queue = request.app.state.job_queue
    return Health(running=len(job_queue.running_jobs), waiting=len(job_queue.pending_jobs))


@router.get("/v1/server", name="offer", summary="Server")
async def get_server_info(context: ContextDependency) -> Offer:
    """Return the library's name, the upload limits and any remote model's host."""
    remote_answerer = context.assistant.models.remote_answerer
    return Offer(
        library=context.library.name if context.library else None,
        max_upload_bytes=context.store.limits.max_upload_bytes,
        upload_lifetime=context.store.limits.idle_timeout_seconds,
        model_host=remote_answerer.client.remote_host if remote_answerer else None,
    )
