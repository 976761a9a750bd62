"""The enrolled sounds in the user's data directory: one file of example audio for each name.

No embedding is stored, so an enrolment outlives the model that it was made with.
"""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from harken.errors import StorageError, UsageError
from harken.files import compute_digest, compute_sha256, get_data_directory, write_atomically
from harken.media import RATE
from harken.records import EnrolledSound

FORMAT_VERSION = 1
MAX_NAME_LENGTH = 80
_SAMPLE_SCALE = np.iinfo(np.int16).max


@dataclass(frozen=True)
class StoredSound:
    """An enrolled sound's file. `sha256` identifies its audio."""

    path: Path
    name: str
    sha256: str

    def read_clips(self) -> list[np.ndarray]:
        """Return each example's peak-normalised samples. Raise StorageError."""
        with _open_sound_file(self.path) as (file, _):
            clips = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
        return [clip.astype(np.float32) / _SAMPLE_SCALE for clip in clips]

    def create_record(self) -> EnrolledSound:
        """Return the public description. Raise StorageError."""
        clips = self.read_clips()
        return EnrolledSound(self.name, len(clips), round(sum(map(len, clips)) / RATE, 2))


def normalize_name(name: str) -> str:
    """Return `name` in NFC with single spaces. Raise UsageError if it cannot be a label."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(f"The sound's name is over the limit of {MAX_NAME_LENGTH} characters.")
    # In a label, a comma separates synonyms and parentheses hold a qualifier that is not shown.
    if not name.isprintable() or not any(map(str.isalnum, name)) or set(name) & set(",()"):
        raise UsageError(
            f"{name!r} cannot name a sound. Use words without commas or parentheses, "
            'such as "front doorbell".'
        )
    return name


def list_sounds() -> list[StoredSound]:
    """Return the enrolled sounds in order of name. Raise StorageError for an unreadable one."""
    sounds = []
    for path in _get_directory().glob("*.safetensors"):
        with _open_sound_file(path) as (_, header):
            sounds.append(StoredSound(path, header["name"], header["sha256"]))
    return sorted(sounds, key=lambda sound: sound.name.casefold())


def get_sound_path(name: str) -> Path:
    """Return the file of the normalised `name`, in any letter case. It may not exist."""
    return _get_directory() / f"{compute_digest(name.casefold())}.safetensors"


def save_sound(name: str, clips: Sequence[np.ndarray]) -> StoredSound:
    """Write the non-silent `clips` atomically under the normalised `name`. Raise OSError."""
    tensors = {
        str(index): (clip / np.abs(clip).max() * _SAMPLE_SCALE).round().astype(np.int16)
        for index, clip in enumerate(clips)
    }
    sha256 = compute_sha256(save(tensors))
    header = {"format": FORMAT_VERSION, "name": name, "sample_rate": RATE, "sha256": sha256}
    _get_directory().mkdir(0o700, parents=True, exist_ok=True)  # It holds private recordings.
    with write_atomically(path := get_sound_path(name)) as temporary_path:
        temporary_path.write_bytes(save(tensors, {"harken": json.dumps(header)}))
    return StoredSound(path, name, sha256)


def delete_sound(name: str) -> None:
    """Delete the sound `name` and its audio. Raise UsageError if it is not enrolled."""
    try:
        get_sound_path(normalize_name(name)).unlink()
    except FileNotFoundError:
        raise UsageError(f"No sound is enrolled as {name!r}. See harken enroll --list.") from None


def _get_directory() -> Path:
    return get_data_directory() / "sounds"


@contextmanager
def _open_sound_file(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["harken"])
            if header["format"] > FORMAT_VERSION:
                raise StorageError(f"{path} was written by a newer Harken. Upgrade to open it.")
            yield file, header
    except (SafetensorError, KeyError, ValueError) as error:
        raise StorageError(f"The enrolled sound in {path} is damaged. Delete that file.") from error
