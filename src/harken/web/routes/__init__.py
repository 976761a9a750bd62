"""The HTTP routes, and the base classes of their request bodies.

Docstrings of routes and models appear in /openapi.json. A route's `name` determines its operation
id, and a model's class name is its schema name, so both are part of the public API.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from harken.analysis.spans import Span, TimeValue, parse_span
from harken.analysis.speech.options import SpeechKeywords, SpeechOptions


def add_body_example(schema: dict[str, Any]) -> None:
    """Add an example to a body's JSON `schema`, from its fields' examples and non-null defaults.

    Without one, Swagger UI fills every optional field with 0 or "string", which is invalid.
    """
    fields = schema["properties"].items()
    values = {name: field.get("examples", [field.get("default")])[0] for name, field in fields}
    schema["examples"] = [{name: value for name, value in values.items() if value is not None}]


class StrictBody(BaseModel):
    """Rejects unknown fields, because ignoring a misspelt one would give a wrong result."""

    model_config = ConfigDict(extra="forbid", json_schema_extra=add_body_example)


class AnalysisBody(StrictBody):
    """The fields of every request that analyses media."""

    start: TimeValue = Field(default=None, description="Start at this time: 90 or `1:30`.")
    end: TimeValue = Field(default=None, description="Stop at this time.")
    track: int | None = Field(default=None, ge=1, description="The audio track, from 1.")
    stream: bool = Field(
        default=False,
        description="Reply with the events `progress` and `text`, then `result` or `error`.",
    )

    def parse_span(self) -> Span:
        """Return the span from `start` to `end`. Raise UsageError if it is invalid."""
        return parse_span(self.start, self.end)


class TranscriptionBody(AnalysisBody):
    """The fields of every request that transcribes. Null keeps the server's own setting."""

    language: str | None = Field(default=None, description="The spoken language: `de`, or `auto`.")
    translate: bool | None = Field(default=None, description="Translate speech into English.")
    hotwords: str | None = Field(default=None, description="Names and terms to favour.")

    def parse_speech_keywords(self) -> SpeechKeywords:
        """Return the speech options. Raise UsageError if one is invalid."""
        keywords = SpeechKeywords(
            language=self.language, translate=self.translate, hotwords=self.hotwords
        )
        SpeechOptions().override(**keywords)
        return keywords
