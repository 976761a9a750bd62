"""The route that corrects captions."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from harken import correction
from harken.web.routes import StrictBody

_MAX_CAPTION_COUNT = _MAX_CAPTION_LENGTH = 10_000  # Heuristic; documented in docs/limits.md.

router = APIRouter(tags=["Captions"])


class Captions(StrictBody):
    """Captions, before or after correction."""

    captions: list[Annotated[str, Field(max_length=_MAX_CAPTION_LENGTH)]] = Field(
        max_length=_MAX_CAPTION_COUNT, examples=[["a dog barks and a dog barks and a"]]
    )


@router.post("/v1/fix", name="fix")
def fix_captions(body: Captions) -> Captions:
    """Return the captions without false repetitions and incomplete endings."""
    return Captions(captions=correction.fix(body.captions))
