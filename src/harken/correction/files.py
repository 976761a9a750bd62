"""Correcting the captions in a block of a text, CSV or JSON file."""

from collections.abc import Sequence

from harken.correction.corrector import Corrector, delete_spans
from harken.formats.rewriting import CaptionSlot, Fragment
from harken.formats.tables import escape_unprintable


def correct_block(pieces: Sequence[Fragment], corrector: Corrector, *, diff: bool = False) -> str:
    """Return the corrected block or, with `diff`, one line for each changed caption."""
    slots = [piece for piece in pieces if isinstance(piece, CaptionSlot)]
    edits = zip(slots, corrector.find_deletion_spans([slot.caption for slot in slots]), strict=True)
    if diff:
        lines = (f"{s.line}: {delete_spans(s.caption, spans, diff)}" for s, spans in edits if spans)
        return "".join(f"{escape_unprintable(line)}\n" for line in lines)
    captions = (slot.format_caption(delete_spans(slot.caption, spans)) for slot, spans in edits)
    return "".join(piece if isinstance(piece, str) else next(captions) for piece in pieces)
