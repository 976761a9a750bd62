"""Ask questions about a video by looking and listening."""

# Not from `typing`: this module runs before `harken.__main__` can handle Ctrl-C.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from harken.assistant.default import (
        ask,
        ask_batch,
        audio_score,
        caption,
        chat,
        delete_enrolled,
        describe,
        enroll,
        export_clips,
        find,
        index,
        list_enrolled,
        listen,
        remove_from_cache,
    )
    from harken.assistant.engine import Harken
    from harken.correction import fix
    from harken.errors import HarkenError
    from harken.evaluation import fluency_errors, format_scores, score, score_systems, set_up_metric
    from harken.generators.dialogue import Decoding
    from harken.library.exports import format_moments
    from harken.mcp import serve_mcp
    from harken.records import (
        Answer,
        Caption,
        CatalogueRow,
        EnrolledSound,
        Failure,
        Hearing,
        IndexReport,
        Moment,
        OcrText,
        Sound,
        Speech,
        Word,
    )
    from harken.research import extract, generate
    from harken.training import train
    from harken.web import serve

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Caption",
    "CatalogueRow",
    "Decoding",
    "EnrolledSound",
    "Failure",
    "Harken",
    "HarkenError",
    "Hearing",
    "IndexReport",
    "Moment",
    "OcrText",
    "Sound",
    "Speech",
    "Word",
    "ask",
    "ask_batch",
    "audio_score",
    "caption",
    "chat",
    "delete_enrolled",
    "describe",
    "enroll",
    "export_clips",
    "extract",
    "find",
    "fix",
    "fluency_errors",
    "format_moments",
    "format_scores",
    "generate",
    "index",
    "list_enrolled",
    "listen",
    "remove_from_cache",
    "score",
    "score_systems",
    "serve",
    "serve_mcp",
    "set_up_metric",
    "train",
]

# Imported on first use, so that `import harken` is fast. The rest are in assistant.default.
_MODULES_BY_NAME = {
    **dict.fromkeys(
        ("Answer", "Caption", "Failure", "Hearing", "Moment", "OcrText", "Sound", "Speech", "Word"),
        "records",
    ),
    **dict.fromkeys(("CatalogueRow", "EnrolledSound", "IndexReport"), "records"),
    **dict.fromkeys(("format_scores", "score", "score_systems", "set_up_metric"), "evaluation"),
    "Decoding": "generators.dialogue",
    "Harken": "assistant.engine",
    "HarkenError": "errors",
    "extract": "research",
    "fix": "correction",
    "fluency_errors": "evaluation",
    "format_moments": "library.exports",
    "generate": "research",
    "serve": "web",
    "serve_mcp": "mcp",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name in ("errors", "progress", "records"):
        return import_module(f"harken.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'harken' has no attribute {name!r}")
    return getattr(import_module(f"harken.{_MODULES_BY_NAME.get(name, 'assistant.default')}"), name)
