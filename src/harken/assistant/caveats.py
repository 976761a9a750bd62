"""The sentences that qualify an answer about a span, or about a partly analysed file."""

import re

from harken.analysis.recording import Recording
from harken.analysis.spans import FULL_SPAN
from harken.formats.timestamps import format_timestamp
from harken.generators.answer import GeneratedAnswer
from harken.generators.query import Modality, QueryPlan
from harken.generators.structured.metadata import METADATA_TYPES

_APPENDED_CAVEAT = re.compile(
    r" (?:This answer covers [\d:]+ to |Only (?:part of the file could be|audio track \d+ of) ).*$"
)


def build_caveat(plan: QueryPlan, recording: Recording, answer: GeneratedAnswer) -> GeneratedAnswer:
    """Return the text to append to `answer`, if any. It abstains if a denial cannot be trusted."""
    if plan.question_type in METADATA_TYPES:
        return GeneratedAnswer("")
    analysis, media, sentences = recording.analysis, recording.media, []
    uses_audio = not plan.modalities or {Modality.SOUND, Modality.SPEECH} & {*plan.modalities}
    if recording.span != FULL_SPAN:
        start, end = map(format_timestamp, recording.extent)
        sentences.append(f"This answer covers {start} to {end}.")
    scope, is_untrusted = "", answer.is_negative or answer.cannot_tell
    if analysis.get_omissions():
        scope = "Only part of the file could be analysed"
    elif uses_audio and analysis.track_selection.omitted_track_count:
        scope = f"Only audio track {media.selected_track} of {media.audio_track_count} was analysed"
        is_untrusted &= analysis.source.track is None  # Otherwise the caller chose that scope.
    if scope:
        sentences.append(scope + (", so I can't tell about the rest." if is_untrusted else "."))
    return GeneratedAnswer(" ".join(sentences), cannot_tell=bool(scope) and is_untrusted)


def remove_caveat(answer_text: str) -> str:
    """Return `answer_text` as it was generated. A model would copy a caveat in its prompt."""
    return _APPENDED_CAVEAT.sub("", answer_text)
