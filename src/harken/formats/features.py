"""Directories of time-aligned features: AVSD's official ones, and those of `harken extract`."""

import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from harken.errors import FormatError
from harken.files import check_output_directory, write_atomically
from harken.formats.text import parse_json, read_text

MODALITIES = ("audio", "video")
ClipFeatures = tuple[np.ndarray, np.ndarray]
"""Audio [L, Da] and video [L, Dv]."""
_FORMAT_VERSION = 1
_MANIFEST_NAME = "features.json"
_STORED_SIGNATURE_KEY = "stamp"
_MAX_LISTED_ERRORS = 3


@dataclass(frozen=True)
class FeatureKind:
    """A feature extractor's name, and the widths of its audio and video features."""

    name: str
    audio: int
    video: int


OFFICIAL_FEATURE_KIND = FeatureKind("VGGish and I3D", 128, 4096)
_OFFICIAL_STREAM_WIDTHS = {"vggish": 128, "i3d_flow": 2048, "i3d_rgb": 2048}


@dataclass(frozen=True)
class FeatureOrigin:
    """The file that a clip's features were extracted from."""

    path: str
    sha256: str
    file_signature: str
    track: int | None = None


class FeatureDirectory:
    """A reader of either layout. The constructor raises `FormatError` for any other directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._split_suffixes: tuple[str, ...] = ("",)
        self._paths: dict[tuple[str, str], Path] = {}
        if (directory / _MANIFEST_NAME).is_file():
            self.kind = _read_manifest(directory / _MANIFEST_NAME)
            self.stream_widths = {"audio": self.kind.audio, "video": self.kind.video}
        elif _has_official_layout(directory):
            self.kind, self.stream_widths = OFFICIAL_FEATURE_KIND, _OFFICIAL_STREAM_WIDTHS
            self._split_suffixes = ("", "_testset")
        else:
            raise FormatError(
                f"{directory} is not a directory from `harken extract`, "
                "nor one with AVSD's vggish, i3d_rgb and i3d_flow."
            )

    def find_path(self, stream: str, video: str) -> Path:
        """Return the file of `stream` for `video`, cached, or raise `FormatError` if it is missing.

        `video` is an id, or a trailing part of the path that the features were extracted from.
        """
        if (stream, video) not in self._paths:
            self._paths[stream, video] = self._search_path(stream, video)
        return self._paths[stream, video]

    def _search_path(self, stream: str, video: str) -> Path:
        for name in self._list_candidate_names(video):
            for suffix in self._split_suffixes:
                if (path := self.directory / f"{stream}{suffix}/{name}.npy").is_file():
                    return path
        raise FormatError(f"{self.directory / f'{stream}/{video}'}.npy is missing.")

    def _list_candidate_names(self, video: str) -> Iterator[str]:
        yield video
        parts = tuple(part for part in PurePath(video).parts if part != "..")
        for start in range(len(parts)):
            relative_path = PurePath(*parts[start:]).as_posix()
            for name in (relative_path, relative_path.removesuffix(PurePath(video).suffix)):
                origin = read_origin(self.directory, name)
                if not origin or PurePath(origin.path).parts[-len(parts) :] == parts:
                    yield name

    def load_stream(self, stream: str, video: str) -> np.ndarray:
        """Return one stream of `video` as a memory-mapped [L, D] array, or raise `FormatError`."""
        path, width = self.find_path(stream, video), self.stream_widths[stream]
        try:
            values: np.ndarray = np.lib.format.open_memmap(path, mode="r")
        except ValueError, EOFError:
            raise FormatError(f"{path} is empty, truncated or not an array of numbers.") from None
        if values.ndim != 2 or values.shape[1] != width or values.dtype.kind not in "fiu":
            raise FormatError(
                f"{path} holds {values.dtype} in the shape {values.shape}, "
                f"not rows of {width} numbers."
            )
        # The published systems drop the first I3D row. It is kept if it is the only row.
        values = values[1:] if stream.startswith("i3d") and len(values) > 1 else values
        if not len(values):
            raise FormatError(f"{path} is empty.")
        return values

    def load_clip(self, video: str) -> ClipFeatures:
        """Return the features of `video`, cut to the shortest stream, or raise `FormatError`."""
        streams = [self.load_stream(stream, video) for stream in self.stream_widths]
        step_count = min(map(len, streams))
        audio, *video_streams = (stream[:step_count] for stream in streams)
        return audio, np.concatenate(video_streams, axis=1)

    def validate_clips(self, videos: Iterable[str]) -> dict[str, int]:
        """Return each video's step count, or raise one `FormatError` for all invalid files.

        It reads every file, so that a run fails at its start and not partway.
        """
        step_counts, errors = {}, []
        for video in dict.fromkeys(videos):
            try:
                step_counts[video] = min(self._count_steps(s, video) for s in self.stream_widths)
            except FormatError as error:
                errors.append(str(error))
        if errors:
            omitted_count = len(errors[_MAX_LISTED_ERRORS:])
            summary = f" {omitted_count} more videos have errors." if omitted_count else ""
            raise FormatError(" ".join(errors[:_MAX_LISTED_ERRORS]) + summary)
        return step_counts

    def _count_steps(self, stream: str, video: str) -> int:
        if not np.isfinite(values := self.load_stream(stream, video)).all():
            raise FormatError(f"{self.find_path(stream, video)} holds values that are not finite.")
        return len(values)


def _has_official_layout(directory: Path) -> bool:
    return any(any(directory.glob(f"{stream}*/")) for stream in _OFFICIAL_STREAM_WIDTHS)


def _read_manifest(path: Path) -> FeatureKind:
    manifest = parse_json(read_text(path), path)
    try:
        if manifest["format"] > _FORMAT_VERSION:
            raise FormatError(f"{path} was written by a newer Harken. Upgrade to open it.")
        return FeatureKind(**manifest["features"])
    except KeyError, TypeError:
        raise FormatError(f"{path} is damaged, or was not written by Harken.") from None


def _write_json(path: Path, value: object) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value), "utf-8")


def initialize_feature_directory(directory: Path, kind: FeatureKind) -> None:
    """Write a manifest for `kind` if needed. Raise `FormatError` if other features are present."""
    path, advice = directory / _MANIFEST_NAME, "Use another --out."
    if _has_official_layout(directory):
        raise FormatError(f"{directory} holds {OFFICIAL_FEATURE_KIND.name} features. {advice}")
    if not path.exists():
        check_output_directory(directory)
        if any(any((directory / modality).rglob("*.npy")) for modality in MODALITIES):
            raise FormatError(f"{directory} holds features that are not Harken's. {advice}")
        _write_json(path, {"format": _FORMAT_VERSION, "features": asdict(kind)})
    elif (stored_kind := _read_manifest(path)) != kind:
        raise FormatError(f"{directory} holds {stored_kind.name} features. {advice}")


def get_clip_paths(directory: Path, video: str) -> list[Path]:
    """Return the paths of the audio and video features of `video`."""
    return [directory / modality / f"{video}.npy" for modality in MODALITIES]


def read_origin(directory: Path, video: str) -> FeatureOrigin | None:
    """Return the stored origin of `video`, or None if it is missing or malformed."""
    try:
        fields: dict[str, Any] = {**json.loads((directory / f"origins/{video}.json").read_bytes())}
        return FeatureOrigin(file_signature=fields.pop(_STORED_SIGNATURE_KEY), **fields)
    except OSError, ValueError, TypeError, KeyError:
        return None


def write_origin(directory: Path, video: str, origin: FeatureOrigin) -> None:
    """Write the origin of `video` atomically."""
    fields = asdict(origin)
    fields[_STORED_SIGNATURE_KEY] = fields.pop("file_signature")
    _write_json(directory / f"origins/{video}.json", fields)


def write_clip(directory: Path, video: str, clip: ClipFeatures) -> None:
    """Write the features of `video`. An interruption never pairs new audio with old video."""
    paths = get_clip_paths(directory, video)
    paths[-1].unlink(missing_ok=True)
    for path, values in zip(paths, clip, strict=True):
        np.save(content := io.BytesIO(), values)  # Given a file, `np.save` can miss a full disk.
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())
