"""The technical properties of a file's container and streams."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from av.container import InputContainer
from PIL import ExifTags, Image

from harken.media.container import open_container, select_audio_stream, select_video_stream
from harken.media.images import PILLOW_ERRORS
from harken.media.reader import Media
from harken.media.sources import ReopenableSource

_DATE_TAGS = "com.apple.quicktime.creationdate", "creation_time", "date"  # The first has a zone.
_MAX_UNSET_YEAR = 1970  # A device without a clock writes its epoch, 1904 or 1970.


@dataclass(frozen=True)
class MediaProperties:
    """What the file's headers state. A field is None if its stream is absent."""

    byte_count: int
    container_name: str
    video_codec: str | None
    frame_rate: float | None
    audio_codec: str | None
    sample_rate: int | None
    channel_count: int | None
    timecode: str | None = None
    """The SMPTE timecode of the first frame, which professional cameras write."""


def read_properties(media: Media) -> MediaProperties:
    """Return the properties of `media` and its selected audio track. Raise `MediaError`."""
    source = ReopenableSource(media.content, log_warnings=False)
    with open_container(source) as container:
        video, audio = select_video_stream(container), select_audio_stream(container, media.track)
        video_decoder = video.codec_context if video else None
        audio_decoder = audio.codec_context if audio else None
        frame_rate = (video.average_rate or video.guessed_rate) if video else None
        return MediaProperties(
            source.size,
            container.format.long_name,
            video_decoder.codec.canonical_name if video_decoder else None,
            float(frame_rate) if frame_rate else None,
            audio_decoder.codec.canonical_name if audio_decoder else None,
            audio_decoder.sample_rate if audio_decoder else None,
            audio_decoder.layout.nb_channels if audio_decoder else None,
            next(filter(None, (tags.get("timecode") for tags in _read_tags(container))), None),
        )


def read_recording_date(media: Media) -> str | None:
    """Return the ISO 8601 time of recording from the file's tags, or None. Raise `MediaError`."""
    source = ReopenableSource(media.content, log_warnings=False)
    with open_container(source) as container:
        tags = _read_tags(container)
    values = [item[name] for name in _DATE_TAGS for item in tags if name in item]
    with suppress(*PILLOW_ERRORS), source.open() as file, Image.open(file) as image:
        exif = image.getexif().get_ifd(ExifTags.IFD.Exif)
        value = str(exif.get(ExifTags.Base.DateTimeOriginal, "")).replace(":", "-", 2)
        values.insert(0, value + str(exif.get(ExifTags.Base.OffsetTimeOriginal, "")).strip(" :\0"))
    for value in values:
        with suppress(ValueError):
            if (time := datetime.fromisoformat(value.strip(" \0"))).year > _MAX_UNSET_YEAR:
                return time.isoformat(timespec="seconds") if ":" in value else str(time.date())
    return None


def _read_tags(container: InputContainer) -> list[dict[str, str]]:
    """Return the tags of the container and of each stream, with names in lower case."""
    tag_sets = [container.metadata, *(stream.metadata for stream in container.streams)]
    return [{name.lower(): value for name, value in tags.items()} for tags in tag_sets]
