"""Caption correction: deleting false repetitions and incomplete endings."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import overload

from harken.correction.corrector import Corrector, delete_spans
from harken.errors import UsageError
from harken.runtime.weights import SHIPPED_WEIGHTS

_load_cached_corrector = cache(Corrector)


def load_corrector(model: str | Path | None) -> Corrector:
    """Return the corrector in the directory `model` or the shipped one, or raise ModelError."""
    return _load_cached_corrector(SHIPPED_WEIGHTS) if model is None else Corrector(Path(model))


@overload
def fix(captions: str, *, model: str | Path | None = None) -> str: ...  # type: ignore[overload-overlap]
@overload
def fix(captions: Iterable[str], *, model: str | Path | None = None) -> list[str]: ...
def fix(captions: str | Iterable[str], *, model: str | Path | None = None) -> str | list[str]:
    """Return the captions, or one caption, without false repetitions and incomplete endings.

    `model` is a directory from `harken train`. Raise UsageError if a caption is not a string.
    """
    if isinstance(captions, str):
        return fix([captions], model=model)[0]
    captions = list(captions)
    for number, caption in enumerate(captions, start=1):
        if not isinstance(caption, str):
            raise UsageError(f"Caption {number} is {caption!r:.40}, but must be a string.")
    spans = load_corrector(model).find_deletion_spans(captions)
    return list(map(delete_spans, captions, spans, strict=True))
