"""Records of the input and the options that produced an output file.

Each output has one JSON record in a hidden directory beside it, so a check reads one small file
however many outputs there are, and concurrent runs share no index.
"""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harken.files import compute_sha256, write_atomically

_FORMAT_VERSION = 1
RECORD_DIRECTORY = ".harken"
SELECTION_OPTIONS = "start", "end", "track", "translate"
"""The options with which an output lacks some of the input's spoken words."""


@dataclass(frozen=True)
class Provenance:
    """The input and options that produced an output. The field names are a stored format."""

    input_path: str | None  # Relative to the output's directory. None for a pipe.
    input_sha256: str | None  # None for a pipe, and for a file that changed while it was hashed.
    input_signature: str | None  # While this digest matches, the input is not hashed again.
    options: Mapping[str, Any]  # The options and models that affect the output, as JSON values.
    output_sha256: str = ""
    warnings: Sequence[str] = ()  # Printed again by a run that keeps the output.


def get_record_path(target: Path) -> Path:
    """Return the path of the record of the output `target`. It may not exist."""
    name_sha256 = compute_sha256(os.fsencode(target.name))
    return target.parent / RECORD_DIRECTORY / f"{name_sha256[:32]}.provenance"


def read_versions(target: Path) -> list[Provenance]:
    """Return the recorded versions of `target`, newest first; none if the record is unusable."""
    try:
        record = json.loads(get_record_path(target).read_bytes())
        if record["format"] != _FORMAT_VERSION:
            return []
        return [Provenance(**version) for version in record["versions"]]
    except OSError, ValueError, KeyError, TypeError:
        return []


def write_versions(target: Path, versions: list[Provenance]) -> None:
    """Replace the record of `target` atomically. Raise OSError."""
    record = {"format": _FORMAT_VERSION, "output": target.name, "versions": versions}
    with write_atomically(get_record_path(target)) as temporary_path:
        temporary_path.write_text(json.dumps(record, indent=1, default=asdict) + "\n", "utf-8")


def find_unedited_version(target: Path) -> Provenance | None:
    """Return the provenance of `target`, or None if it is edited, unreadable or not recorded."""
    with suppress(OSError):
        for version in read_versions(target):
            if version.output_sha256 == compute_sha256(target):
                return version
    return None


def is_outdated_output(target: Path, input_sha256: str) -> bool:
    """Return whether `target` is unedited, and its input's hash was not `input_sha256`."""
    version = find_unedited_version(target)
    return version is not None and version.input_sha256 not in (None, input_sha256)


def is_partial_output(target: Path) -> bool:
    """Return whether `target` was last written with any of SELECTION_OPTIONS."""
    versions = read_versions(target)
    return bool(versions) and any(map(versions[0].options.get, SELECTION_OPTIONS))
