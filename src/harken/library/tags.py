"""Tags for a recording: its clear sounds, and what SigLIP recognises from a fixed vocabulary."""

from pathlib import Path

import numpy as np

from harken.analysis.recording import Recording
from harken.analysis.sound.hedging import is_confident
from harken.analysis.sound.labels import get_label, strip_article
from harken.analysis.visual.sampling import sample_time_grid
from harken.cache import CacheEntry, get_label_cache
from harken.library.calibration import calibrate_visual, is_low_confidence

# All values are heuristic.
_MAX_TAGS_PER_MODALITY = 6
_FRAME_INTERVAL_SECONDS, _MAX_FRAMES = 4, 32


def list_tags(recording: Recording) -> list[str]:
    """Return picture tags by score, then sound tags by duration. Raise `MediaError`."""
    seconds_by_tag: dict[str, float] = {}
    for event in recording.detect_sounds().events if recording.media.has_audio else ():
        if is_confident(event):
            tag = strip_article(get_label(event.label).phrase)
            seconds_by_tag[tag] = seconds_by_tag.get(tag, 0) + event.end - event.start
    sound_tags = sorted(seconds_by_tag, key=lambda tag: -seconds_by_tag[tag])
    has_picture = recording.media.has_video and not recording.analysis.analysers.is_light()
    picture_tags = _list_picture_tags(recording) if has_picture else []
    tags = picture_tags[:_MAX_TAGS_PER_MODALITY] + sound_tags[:_MAX_TAGS_PER_MODALITY]
    return list(dict.fromkeys(tags))


def _list_picture_tags(recording: Recording) -> list[str]:
    phrases = Path(__file__).with_name("picture_tags.txt").read_text(encoding="utf-8").splitlines()
    encoder = recording.analysis.analysers.siglip_text_encoder

    def embed_phrases() -> CacheEntry:
        return {"vectors": encoder.model.embed_texts(phrases)}

    vectors = get_label_cache().get_or_compute(embed_phrases, encoder.fingerprint, phrases)[
        "vectors"
    ]
    times = sample_time_grid(recording.extent, _FRAME_INTERVAL_SECONDS, _MAX_FRAMES)
    scores = calibrate_visual((recording.analysis.embed_frames(times)[1] @ vectors.T).max(0))
    ranked_indices = (
        index for index in np.argsort(-scores) if not is_low_confidence(scores[index])
    )
    return [strip_article(phrases[index]) for index in ranked_indices]
