"""The route that reads a file's on-screen text."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from harken.records import OcrText
from harken.web.context import SSE_RESPONSES, ContextDependency
from harken.web.jobs import TextCallback
from harken.web.routes import AnalysisBody

router = APIRouter(prefix="/v1/media", tags=["Files"])


class ScreenText(BaseModel):
    """The on-screen paragraphs of a file, in time order."""

    ocr_text: list[OcrText]
    warnings: list[str]


@router.post("/{id}/ocr", name="ocr", response_model=ScreenText, responses=SSE_RESPONSES)
async def read_screen_text(
    id: str, context: ContextDependency, body: AnalysisBody | None = None
) -> Any:
    """Return the on-screen text in up to 64 distinct frames."""
    item, options = context.get_item(id), body or AnalysisBody()
    span = options.parse_span()

    def run_ocr(_: TextCallback) -> ScreenText:
        with item.open_recording(context.assistant, span, options.track) as recording:
            paragraphs = recording.read_screen_text()
            return ScreenText(ocr_text=paragraphs, warnings=recording.analysis.report_warnings())

    return await context.run_job(run_ocr, stream=options.stream)
