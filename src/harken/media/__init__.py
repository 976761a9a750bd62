"""Audio samples and video frames from any file that FFmpeg decodes, on the playback timeline."""

from harken.media.audio import RATE, SampleBuffer, windows
from harken.media.directories import find_media_files, find_recordings, get_short_names
from harken.media.images import Frame
from harken.media.reader import Media
from harken.media.sources import MediaSource, format_media_error

__all__ = [
    "RATE",
    "Frame",
    "Media",
    "MediaSource",
    "SampleBuffer",
    "find_media_files",
    "find_recordings",
    "format_media_error",
    "get_short_names",
    "windows",
]
