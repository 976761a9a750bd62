"""Detecting truncation and lost blocks, neither of which FFmpeg's demuxers report.

Each truncation check returns True only if the file ends inside a structure that declares its own
size, or lacks a mandatory end marker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO

import av
from PIL.JpegImagePlugin import JpegImageFile

from harken.media.sources import ByteRange

# Longer than the zero fill of any compressed audio frame: AC-3's largest frame has 3,840 bytes.
_MIN_ZERO_PADDING_BYTES = 4096
# A header that is written to a pipe declares a size within this margin of 2 GiB or of 4 GiB.
_PLACEHOLDER_MARGIN_BYTES = 1 << 16
# Heuristic: longer than the padding of clips in data sets such as ESC-50.
_MIN_PCM_PADDING_SECONDS = 5
# Heuristic: the last bytes of a fade to digital silence have fewer distinct values.
_FADE_WINDOW_BYTES, _MAX_FADE_BYTE_VALUES = 256, 8
ELEMENTARY_AUDIO_FORMATS = frozenset({"mp3", "aac", "ac3", "eac3", "flac"})
_UNCOMPRESSED_CODEC_PREFIXES = ("pcm", "adpcm", "rawvideo")  # Zeros are valid data in these.
_FORMATS_WITHOUT_ZERO_FILL = ELEMENTARY_AUDIO_FORMATS | {"mpegts", "flv", "webp_pipe", "webp_anim"}
_SIZE_TOLERANCE_BYTES = 64  # Heuristic: some writers count the header twice or omit a pad byte.
_ASF_DATA_GUID = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_TS_PACKET_BYTES = 188
_TS_STRIDES = {188: 0, 192: 0, 204: 16}  # Bytes per packet: parity bytes after each packet.
_TS_SYNC_BYTE = 0x47
_TS_CHECKED_PACKETS = 4
_OGG_HEADER_BYTES = 27
_OGG_END_OF_STREAM = 0x04
_ADTS_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000)
_AAC_BLOCK_SAMPLES = 1024
# Layer III bit rates in kbit/s (ISO 11172-3 and 13818-3), by the header's bit rate index.
_MPEG1_BIT_RATES = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_BIT_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)

# Measuring these reads every byte, and their framing allows no long run of zeros.
_FULLY_DEMUXED_FORMATS = frozenset({"aac", "gif", "mpegts", "ogg"})
_ZERO_RUN = bytes(_MIN_ZERO_PADDING_BYTES)
# Heuristic: above timestamp jitter for audio, and above the reordering of B-frames for video.
_MIN_GAP_SECONDS = {"audio": 0.1, "video": 1.0}
_ASF_LOOKAHEAD_BYTES = 1 << 17  # Twice the largest ASF data packet.
_SEARCH_BYTES = 1 << 22  # Demuxers resume within one Matroska cluster of a few MB.


@dataclass
class DemuxedTail:
    """The result of demuxing a file to its end."""

    end_seconds: float = 0.0
    first_position: int | None = None
    last_position: int = 0
    """The largest byte offset of a packet."""
    last_header: bytes = b""
    """The first bytes of the last packet."""
    last_size: int = 0
    last_seconds: float = 0.0
    previous_size: int = 0
    is_last_corrupt: bool = False
    has_zeroed_packets: bool = False


def is_zero_padded(content: ByteRange, format_name: str, zeros_offset: int) -> bool:
    """Return whether zeros from `zeros_offset` on replace data, as in an unfinished download."""
    if content.size - zeros_offset < _MIN_ZERO_PADDING_BYTES:
        return False
    if format_name == "matroska":
        return _find_ebml_end(content) < content.size and content.read(1) == b"\0"
    return format_name in _FORMATS_WITHOUT_ZERO_FILL


def measure_pcm_padding(
    content: ByteRange, format_name: str, zeros_offset: int, duration: float
) -> float:
    """Return the seconds of zeros that abruptly end uncompressed audio, or 0 if they are few."""
    if format_name not in ("wav", "aiff", "w64", "caf", "au") or zeros_offset < _FADE_WINDOW_BYTES:
        return 0
    seconds = duration * (1 - zeros_offset / content.size)
    last_bytes = content.read_at(zeros_offset - _FADE_WINDOW_BYTES, _FADE_WINDOW_BYTES)
    is_abrupt = len(set(last_bytes)) > _MAX_FADE_BYTE_VALUES
    return seconds if is_abrupt and seconds >= _MIN_PCM_PADDING_SECONDS else 0


def is_placeholder_size(size: int) -> bool:
    """Return whether a header's 32-bit `size` means that its writer could not know the size."""
    return any(abs(size - limit) <= _PLACEHOLDER_MARGIN_BYTES for limit in (1 << 31, 1 << 32))


def is_packet_zeroed(packet: av.Packet, zeros_offset: int) -> bool:
    """Return whether zeros replace a compressed `packet` that an MP4 index still lists."""
    assert packet.stream is not None
    codec = packet.stream.codec_context
    if packet.pos is None or not codec or codec.name.startswith(_UNCOMPRESSED_CODEC_PREFIXES):
        return False
    zero_count = packet.pos + packet.size - zeros_offset
    is_still_image = packet.stream.frames == 1
    return zero_count >= (_MIN_ZERO_PADDING_BYTES if is_still_image else packet.size)


def is_truncated(content: ByteRange, format_name: str, tail: DemuxedTail) -> bool:
    """Return whether the framing of `content` is incomplete. False for an unknown format."""
    check = _TRUNCATION_CHECKS.get(format_name)
    return check is not None and check(content, tail)


def get_adts_seconds(header: bytes) -> float:
    """Return the duration of the AAC frame that starts with `header`, or 0 if none does."""
    if not _is_adts_header(header) or (rate_index := header[2] >> 2 & 15) >= len(_ADTS_RATES):
        return 0
    return ((header[6] & 3) + 1) * _AAC_BLOCK_SAMPLES / _ADTS_RATES[rate_index]


def _is_adts_header(header: bytes) -> bool:
    return len(header) >= 7 and header[0] == 0xFF and header[1] & 0xF6 == 0xF0


def _is_mp4_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    offset, box_type, is_fragmented = 0, b"", False
    while len(header := content.read_at(offset, 16)) >= 8:
        box_size = int.from_bytes(header[:4])
        if not any(header):  # Zeros replace the next fragment.
            return is_fragmented and box_type != b"mfra"
        box_type, box_size = header[4:8], int.from_bytes(header[8:]) if box_size == 1 else box_size
        if box_size < 8:  # Size 0 extends the box to the end of the file.
            return False
        is_fragmented |= box_type == b"moof"
        offset += box_size
    # Cameras append proprietary trailers, so only boxes that hold media count.
    return box_type == b"moof" or (box_type == b"mdat" and offset > content.size)


def _find_ebml_end(content: ByteRange) -> int:
    """Return the offset after the last valid EBML element, and seek `content` to it."""
    offset = 0
    while (header := content.read_at(offset, 12)) and header[0] >= 0x10:
        id_length = 9 - header[0].bit_length()
        if len(header) <= id_length:
            return content.size + 1
        size_length = 9 - header[id_length].bit_length()
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        # The children of an element of unknown size follow its header.
        offset += id_length + size_length + (0 if size == unknown_size else size)
        if header.startswith(b"\x18\x53\x80\x67") and size != unknown_size:  # The Segment.
            break
    content.seek(offset)
    return offset


def _is_riff_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    if content.read_at(0, 4) in (b"RF64", b"BW64"):
        return _exceeds_file(content, 8 + int.from_bytes(content.read_at(20, 8), "little"))
    offset = 0
    while (header := content.read_at(offset, 8))[:4] in (b"RIFF", b"FORM"):  # AVI has several.
        size = int.from_bytes(header[4:], "little" if header[:4] == b"RIFF" else "big")
        if is_placeholder_size(size):
            return False
        offset += 8 + size + size % 2
    return _exceeds_file(content, offset)


def _is_wave64_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    return _exceeds_file(content, int.from_bytes(content.read_at(16, 8), "little", signed=True))


def _is_au_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    offset, size = int.from_bytes(content.read_at(4, 4)), int.from_bytes(content.read_at(8, 4))
    return not is_placeholder_size(size) and _exceeds_file(content, offset + size)


def _is_caf_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    offset = 8
    while len(header := content.read_at(offset, 12)) == 12:
        offset += 12 + max(0, int.from_bytes(header[4:], signed=True))  # -1 is unknown.
        if header.startswith(b"data"):
            break
    return _exceeds_file(content, offset)


def _is_asf_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    data_offset = int.from_bytes(content.read_at(16, 8), "little")
    header = content.read_at(data_offset, 24)
    data_end = data_offset + int.from_bytes(header[16:], "little")
    return header.startswith(_ASF_DATA_GUID) and _exceeds_file(content, data_end)


def _exceeds_file(content: ByteRange, declared_end: int) -> bool:
    return declared_end > content.size + _SIZE_TOLERANCE_BYTES


def _is_transport_stream_truncated(content: ByteRange, tail: DemuxedTail) -> bool:
    def ends_with_complete_packets(stride: int, parity_bytes: int) -> bool:
        last_sync = content.size - parity_bytes - _TS_PACKET_BYTES
        offsets = range(last_sync, -1, -stride)[:_TS_CHECKED_PACKETS]
        return all(content.read_at(offset, 1) == bytes([_TS_SYNC_BYTE]) for offset in offsets)

    is_aligned = any(ends_with_complete_packets(*layout) for layout in _TS_STRIDES.items())
    return tail.is_last_corrupt or not is_aligned


def _is_program_stream_truncated(content: ByteRange, tail: DemuxedTail) -> bool:
    offset = tail.last_position
    while (header := content.read_at(offset, 14)).startswith(b"\0\0\1"):
        if header[3:4] == b"\xb9":  # The program end code.
            return False
        if header[3:4] == b"\xba":  # A pack header, of MPEG-2 or else MPEG-1.
            offset += 14 + (header[13] & 7) if header[13:] and header[4] >> 6 == 1 else 12
        else:
            offset += 6 + int.from_bytes(header[4:6])
    # Video CDs fill a sector with fewer zeros. A remainder of 1 or 2 bytes is part of a start code.
    zero_count = content.size - content.find_trailing_zeros()
    remainder = content.size - offset
    return remainder < 0 or remainder in (1, 2) or zero_count >= _MIN_ZERO_PADDING_BYTES


def _is_ogg_truncated(content: ByteRange, tail: DemuxedTail) -> bool:
    offset, flags = tail.last_position, 0
    while (header := content.read_at(offset, _OGG_HEADER_BYTES)).startswith(b"OggS"):
        if len(header) < _OGG_HEADER_BYTES:
            return True
        flags, segment_count = header[5], header[-1]
        offset += _OGG_HEADER_BYTES + segment_count + sum(content.read(segment_count))
    return offset > content.size or not flags & _OGG_END_OF_STREAM


def _is_gif_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    # A block terminator and the trailer end the file, apart from padding or a line ending.
    start = max(0, content.find_trailing_zeros() - _SIZE_TOLERANCE_BYTES)
    return b"\0;" not in content.read_at(start, _SIZE_TOLERANCE_BYTES)


def _is_jpeg_truncated(content: ByteRange, _: DemuxedTail) -> bool:
    try:
        image = JpegImageFile(BytesIO(content.read_at(0, content.find_trailing_zeros())))
        image.draft(None, (1, 1))  # Decodes at the smallest scale.
        image.load()
    except (OSError, SyntaxError) as error:
        return "truncated" in str(error)
    return False


def _is_adts_truncated(content: ByteRange, tail: DemuxedTail) -> bool:
    if content.read_at(tail.last_position + tail.last_size, 1) == b"\xff":  # A partial header.
        return True
    header = tail.last_header
    return _is_adts_header(header) and int.from_bytes(header[3:6]) >> 5 & 0x1FFF > tail.last_size


def _is_mp3_truncated(_: ByteRange, tail: DemuxedTail) -> bool:
    header = tail.last_header
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return False
    kilobits = (_MPEG1_BIT_RATES if header[1] & 8 else _MPEG2_BIT_RATES)[header[2] >> 4]
    return tail.last_size + 1 < int(kilobits * 1000 / 8 * tail.last_seconds)


def _is_ac3_truncated(_: ByteRange, tail: DemuxedTail) -> bool:
    # Frames have a constant size, apart from one 16-bit padding word.
    return tail.last_header.startswith(b"\x0b\x77") and tail.last_size + 2 < tail.previous_size


_TRUNCATION_CHECKS: dict[str, Callable[[ByteRange, DemuxedTail], bool]] = {
    "aac": _is_adts_truncated,
    "ac3": _is_ac3_truncated,
    "aiff": _is_riff_truncated,
    "asf": _is_asf_truncated,
    "au": _is_au_truncated,
    "avi": _is_riff_truncated,
    "caf": _is_caf_truncated,
    "eac3": _is_ac3_truncated,
    "flv": lambda _, tail: tail.is_last_corrupt,
    "gif": _is_gif_truncated,
    "jpeg_pipe": _is_jpeg_truncated,
    "matroska": lambda content, _: _find_ebml_end(content) > content.size,
    "mov": _is_mp4_truncated,
    "mp3": _is_mp3_truncated,
    "mpeg": _is_program_stream_truncated,
    "mpegts": _is_transport_stream_truncated,
    "ogg": _is_ogg_truncated,
    "w64": _is_wave64_truncated,
    "wav": _is_riff_truncated,
    "webp_anim": _is_riff_truncated,
}


def has_zero_filled_hole(content: ByteRange, format_name: str, tail: DemuxedTail, end: int) -> bool:
    """Return whether a run of zeros precedes `end`, in a format that measuring reads in full."""
    start = tail.first_position or 0
    return format_name in _FULLY_DEMUXED_FORMATS and _contains_zero_run(content, start, end)


def _contains_zero_run(content: ByteRange, start: int, stop: int) -> bool:
    """Return whether `_MIN_ZERO_PADDING_BYTES` consecutive zeros lie from `start` to `stop`."""
    return any(
        _ZERO_RUN in content.read_at(offset, min(_SEARCH_BYTES + len(_ZERO_RUN), stop - offset))
        for offset in range(start, stop, _SEARCH_BYTES)
    )


class HoleDetector:
    """A detector that sets `has_hole` if bytes were lost between a stream's packets."""

    def __init__(self, content: ByteRange) -> None:
        self.has_hole = False
        self._content = content
        self._previous: av.Packet | None = None
        self._position = 0  # The last byte offset. Laced packets can lack their own.

    def add_packet(self, packet: av.Packet) -> None:
        """Compare `packet` with the previous one, and update `has_hole`."""
        if not packet.size:
            return
        if self._previous is not None and not self.has_hole:
            self.has_hole = self._is_hole_between(self._previous, packet)
        self._previous, self._position = packet, packet.pos or self._position

    def _is_hole_between(self, previous: av.Packet, packet: av.Packet) -> bool:
        assert packet.stream is not None
        container = packet.stream.container
        if container.format.name in ELEMENTARY_AUDIO_FORMATS:
            # Without timestamps there is no gap: the parser appends the zeros to a packet.
            return _ZERO_RUN in bytes(previous)
        if packet.pts is None or previous.pts is None or packet.pos is None:
            return False
        gap_seconds = (packet.pts - previous.pts - (previous.duration or 0)) * packet.time_base
        if gap_seconds < _MIN_GAP_SECONDS[packet.stream.type]:
            return False
        # Recorders also leave gaps in the timestamps, but no zero-filled blocks with them.
        codecs = [stream.codec_context.name for stream in container.streams if stream.codec_context]
        if any(codec.startswith(_UNCOMPRESSED_CODEC_PREFIXES) for codec in codecs):
            return False
        start = max(self._position, packet.pos - _SEARCH_BYTES)
        # The ASF demuxer gives the first packet after a hole a position from before the hole.
        stop = packet.pos + (_ASF_LOOKAHEAD_BYTES if container.format.name == "asf" else 0)
        return previous.is_corrupt or _contains_zero_run(self._content, start, stop)
