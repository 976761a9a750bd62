"""Measuring a file's duration from its packets, since headers can be missing or wrong."""

from dataclasses import dataclass

import av
from av.container import InputContainer

from harken.media.container import (
    can_have_discontinuities,
    demux_packets,
    get_start_time,
    open_container,
    seek_keyframe,
    select_default_streams,
)
from harken.media.integrity import (
    DemuxedTail,
    get_adts_seconds,
    has_zero_filled_hole,
    is_packet_zeroed,
    is_placeholder_size,
    is_truncated,
    is_zero_padded,
    measure_pcm_padding,
)
from harken.media.limits import MAX_HOURS, MAX_SECONDS
from harken.media.sources import ReopenableSource

TOO_LONG_ERROR = f"is longer than the limit of {MAX_HOURS} hours. Split it into parts."
_PACKET_HEADER_BYTES = 8
_ESTIMATED_FORMATS = {"aac", "ac3", "eac3", "amr", "dts"}  # FFmpeg times these by their bit rate.

# These thresholds are heuristic.
_TAIL_SECONDS = 10.0
_TOLERANCE_SECONDS = 1.0  # The maximum error of a valid header's duration.
_SHORT_FILE_TOLERANCE_DIVISOR = 5  # Reduces the tolerance for files shorter than 4 s.
# These headers count samples or frames, so only the encoder's delay separates them from packets.
_EXACT_TOLERANCE_SECONDS = {"flac": 0.01, "mp3": 0.1}


@dataclass(frozen=True)
class Measurement:
    """A file's measured duration, and what its readers must know about its packets."""

    seconds: float
    is_seekable: bool
    """False if timestamps restart, so that one timestamp can denote several positions."""
    is_zero_padded: bool


def get_header_seconds(container: InputContainer) -> float:
    """Return the duration that FFmpeg reports without demuxing, or 0 if there is none."""
    return (container.duration or 0) / av.time_base


def measure_duration(source: ReopenableSource) -> Measurement:
    """Return the end of the last packet, demuxing only the file's tail if its header is right.

    Adds warnings to `source` for damage. Raises `MediaError` if it is too long or has no packet.
    """
    with source.open_byte_range() as content:
        zeros_offset = content.find_trailing_zeros()
        with open_container(source) as container:
            header_seconds = get_header_seconds(container)
            declared = _read_declared_duration(container)
            can_restart = can_have_discontinuities(container)
            format_name, tail = container.format.name.split(",")[0], DemuxedTail()
            start = 0 if can_restart or format_name == "aac" else header_seconds - _TAIL_SECONDS
            if start <= 0 or seek_keyframe(container, select_default_streams(container)[0], start):
                tail = _demux_tail(container, zeros_offset)
        if start > 0 and tail.end_seconds <= start:
            with open_container(source) as container:
                tail = _demux_tail(container, zeros_offset)
        is_padded = tail.has_zeroed_packets or is_zero_padded(content, format_name, zeros_offset)
        has_incomplete_framing = is_truncated(content, format_name, tail)
        has_hole = has_zero_filled_hole(content, format_name, tail, zeros_offset)
        padding_seconds = measure_pcm_padding(content, format_name, zeros_offset, tail.end_seconds)
    if (seconds := tail.end_seconds) > MAX_SECONDS:
        raise source.create_error(TOO_LONG_ERROR)
    declared = max(declared, seconds / _compute_present_fraction(source))
    tolerance = _EXACT_TOLERANCE_SECONDS.get(format_name) or min(
        _TOLERANCE_SECONDS, (_TOLERANCE_SECONDS + declared) / _SHORT_FILE_TOLERANCE_DIVISOR
    )
    ends_early = seconds + tolerance < declared <= MAX_SECONDS
    if ends_early or has_incomplete_framing or is_padded:
        _report_truncation(source, seconds, declared if ends_early else None, is_padded)
    if padding_seconds:
        source.add_warning(
            "The file may be an unfinished download: its sound stops abruptly, and its last "
            f"{padding_seconds:.1f} s are all zeros."
        )
    if has_hole:
        source.add_warning("The file is damaged: a block of zeros replaces part of its data.")
    has_restart = can_restart and abs(header_seconds - seconds) > _TOLERANCE_SECONDS
    return Measurement(seconds, is_seekable=not has_restart, is_zero_padded=is_padded)


def _report_truncation(
    source: ReopenableSource, seconds: float, declared_seconds: float | None, is_padded: bool
) -> None:
    if not seconds:
        problem = "is truncated before any packet, so it has no sound or picture. Fetch it again."
        raise source.create_error(problem)
    cause = " and padded with zeros, like an unfinished download" if is_padded else ""
    total = f" of {declared_seconds:.1f} s" if declared_seconds else ""
    extent = f"the first {seconds:.1f} s{total}" if seconds > 1 or total else "a part"
    source.add_warning(f"The file is truncated{cause}: only {extent} could be read.")


def _read_declared_duration(container: InputContainer) -> float:
    """Return the duration in seconds that the header declares, or 0 if FFmpeg only estimates it."""
    name = container.format.name
    # An MP3 has a start time only if it has the header that also holds its length.
    is_estimated = name in _ESTIMATED_FORMATS or (name == "mp3" and not container.start_time)
    if is_estimated or can_have_discontinuities(container):
        return 0
    streams = select_default_streams(container)
    duration = max(float((stream.duration or 0) * (stream.time_base or 0)) for stream in streams)
    # Some containers count from timestamp zero, not from their first packet.
    return (duration or get_header_seconds(container)) - max(0, get_start_time(container))


def _compute_present_fraction(source: ReopenableSource) -> float:
    """Return a RIFF file's size over its declared size. FFmpeg scales its duration by this."""
    with source.open() as file:
        magic, declared_size = file.read(4), int.from_bytes(file.read(4), "little")
    is_incomplete = magic == b"RIFF" and source.size < declared_size
    return (
        source.size / declared_size
        if is_incomplete and not is_placeholder_size(declared_size)
        else 1
    )


def _demux_tail(container: InputContainer, zeros_offset: int) -> DemuxedTail:
    """Demux from the current position. Bytes from `zeros_offset` on are all zero."""
    start_time, tail, format_name = get_start_time(container), DemuxedTail(), container.format.name
    for packet in demux_packets(container, *select_default_streams(container)):
        if format_name.startswith("mov") and is_packet_zeroed(packet, zeros_offset):
            tail.has_zeroed_packets = True
            continue
        time_base = float(packet.time_base or 0)
        timestamp = packet.dts if packet.pts is None else packet.pts
        header = bytes(memoryview(packet)[:_PACKET_HEADER_BYTES])
        seconds = (packet.duration or 0) * time_base
        if format_name == "aac":  # FFmpeg times every frame by the first one's sample rate.
            timestamp, seconds = None, get_adts_seconds(header)
        if tail.first_position is None:
            tail.first_position = packet.pos
        tail.last_position = max(tail.last_position, packet.pos or 0)
        tail.previous_size, tail.last_size = tail.last_size, packet.size
        tail.last_header, tail.last_seconds = header, seconds
        tail.is_last_corrupt = packet.is_corrupt
        if not packet.is_discard:  # An edit list marks trimmed packets as discarded.
            start = tail.end_seconds if timestamp is None else timestamp * time_base - start_time
            tail.end_seconds = max(tail.end_seconds, start + seconds)
        if tail.end_seconds > MAX_SECONDS:
            break
    return tail
