"""Selection of the audio track to analyse in a file that has several."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from harken.analysis.sound.detection import SILENCE_AMPLITUDE
from harken.cache import Cache, CacheEntry
from harken.errors import MediaError
from harken.media import Media
from harken.progress import report_progress

_STAGE = "Checking audio tracks"


@dataclass(frozen=True)
class TrackSelection:
    """The audio track to analyse, and the warning about the others."""

    media: Media
    """The file, opened on the selected track."""
    warning: str | None = None
    omitted_track_count: int = 0
    """The number of tracks that were not analysed and may have sound."""


def select_track(media: Media, cache: Cache) -> TrackSelection:
    """Return the track of `media` or, if that is a silent default, the first track with sound."""
    track_count, default_track = media.audio_track_count, media.selected_track
    if track_count < 2:
        return TrackSelection(media)
    other_tracks = [track for track in range(1, track_count + 1) if track != default_track]
    candidates = [default_track, *other_tracks]

    def probe_tracks() -> CacheEntry:
        audible = (index for index, track in enumerate(candidates) if _has_sound(media, track))
        silent_count = next(audible, track_count)
        report_progress(_STAGE, 1)
        return {"silent_count": silent_count}

    silent_count = 0
    if not media.track:
        silent_count = cache.get_or_compute(probe_tracks, "tracks")["silent_count"]
    if silent_count == track_count:
        return TrackSelection(media, f"None of the {track_count} audio tracks (--track) has sound.")
    track = candidates[silent_count]
    warning = f"Only audio track {track} of {track_count} was analysed"
    if silent_count:
        warning += f", because the default track {default_track} has no sound"
        media = Media(media.content, track, log_warnings=False)
    omitted_track_count = track_count - silent_count - 1
    return TrackSelection(media, f"{warning}. Select another with --track.", omitted_track_count)


def _has_sound(media: Media, track: int | None) -> bool:
    """Return whether `track` has a decodable block above the sound classifier's silence level."""
    with suppress(MediaError):
        for block in Media(media.content, track, log_warnings=False).sound():
            report_progress(_STAGE, 0)  # Allows cancellation.
            if np.ptp(block) > 2 * SILENCE_AMPLITUDE:
                return True
    return False
