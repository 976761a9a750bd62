"""`harken.extract`: a feature directory from a directory of media files."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from harken.environment import require_train_extra
from harken.errors import MediaError, UsageError
from harken.files import compute_digest, compute_sha256, get_file_signature
from harken.formats.features import (
    FeatureOrigin,
    get_clip_paths,
    initialize_feature_directory,
    read_origin,
    write_clip,
    write_origin,
)
from harken.formats.text import normalize_id
from harken.media import Media, find_media_files, get_short_names
from harken.progress import report_progress
from harken.records import Failure

if TYPE_CHECKING:
    from harken.hear.feature_extractor import FeatureExtractor


@dataclass(frozen=True)
class Extraction:
    """The counts of files whose features were written or already up to date, and the failures."""

    written: int
    kept: int
    failures: list[Failure]


def extract(
    media: str | Path,
    out: str | Path,
    *,
    track: int | None = None,
    device: str | None = None,
    exclude: Iterable[str] = (),
) -> Extraction:
    """Write the features of each new or changed file, and return the counts and failures.

    Features are named by the file's relative path, without its suffix unless two files differ only
    in that. `track` counts audio tracks from 1, and `exclude` has globs of paths to skip. Raises
    UsageError if `media` has no media files.
    """
    require_train_extra("Feature extraction")
    from harken.hear.feature_extractor import EXTRACTED_FEATURE_KIND, FeatureExtractor
    from harken.runtime.devices import ProcessGroup

    directory, files = Path(out), find_media_files([media], exclude)
    if not files or not Path(media).exists():
        raise UsageError(f"{media} holds no videos or recordings.")
    pairs = zip(files, get_short_names(files), strict=True)
    names = {path: normalize_id(name.as_posix(), str(path)) for (path, _), name in pairs}
    initialize_feature_directory(directory, EXTRACTED_FEATURE_KIND)
    processes, name_counts = ProcessGroup(device), Counter(map(str.casefold, names.values()))
    stored_names = _list_stored_names(directory)
    shard = processes.select_shard(list(names.items()))
    load_extractor = cache(lambda: FeatureExtractor(processes.device))
    outcomes: list[Failure | bool] = []
    for index, (path, name) in enumerate(shard):
        report_progress("Extracting", index, len(shard))
        try:
            if name_counts[name.casefold()] > 1:
                raise MediaError(
                    f"{path} and another file are named {name}, ignoring case. Rename one."
                )
            _check_name(directory, name, path, stored_names.get(name.casefold(), name))
            outcomes.append(_update_features(directory, name, path, track, load_extractor))
        except MediaError as error:
            outcomes.append(Failure(str(path), str(error)))
    report_progress("Extracting", 1)
    outcomes = processes.gather_results(outcomes)
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    return Extraction(outcomes.count(True), outcomes.count(False), failures)


def _list_stored_names(directory: Path) -> dict[str, str]:
    """Return the names of the features in `directory`, by their case-folded form."""
    paths = (
        path.relative_to(directory / "origins") for path in directory.glob("origins/**/*.json")
    )
    names = (path.as_posix().removesuffix(".json") for path in paths)
    return {name.casefold(): name for name in names}


def _check_name(directory: Path, name: str, path: Path, stored_name: str) -> None:
    """Raise MediaError if `name` is too long for `directory`, or a case variant is stored."""
    try:
        with suppress(FileNotFoundError):
            (directory / f"{Path(name).name}.json").stat()  # The longest file name to be written.
    except OSError as error:
        raise MediaError(f"{path} has a name too long for {directory}. Shorten it.") from error
    if stored_name != name and not read_origin(directory, name):
        raise MediaError(
            f"{path}: {directory} has features named {stored_name}, which is the same as {name} "
            "on a case-insensitive file system. Rename the file, or use another --out."
        )


def _update_features(
    directory: Path,
    name: str,
    path: Path,
    track: int | None,
    load_extractor: Callable[[], FeatureExtractor],
) -> bool:
    """Return whether features were written. Raise MediaError rather than replace another file's."""
    is_complete = all(map(Path.is_file, get_clip_paths(directory, name)))
    stored = read_origin(directory, name) if is_complete else None
    source = normalize_id(os.path.abspath(path), str(path))  # noqa: PTH100 (keeps links unresolved)
    file_signature = get_file_signature(path)  # None for a pipe, which must always be read.
    signature = compute_digest(tuple(file_signature or ()))
    stored_key = stored and (stored.path, stored.file_signature, stored.track)
    if file_signature and stored_key == (source, signature, track):
        return False
    media = Media(path, track)
    origin = FeatureOrigin(source, compute_sha256(media.content), signature, track)
    if stored and stored.sha256 != origin.sha256 and stored.path != source:
        raise MediaError(
            f"{path} would replace the features of {stored.path}. "
            "Extract the directory that contains both into a new --out."
        )
    if is_stale := not stored or (stored.sha256, stored.track) != (origin.sha256, track):
        write_clip(directory, name, load_extractor()(media))
    write_origin(directory, name, origin)
    return is_stale
