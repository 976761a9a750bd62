"""Expanding input paths into the media files under them."""

import glob
import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harken.errors import MediaError
from harken.media.reader import Media

# Names are in lower case. These hold deleted files, duplicates or previews of the user's media.
_SYSTEM_DIRECTORY_PATTERN = re.compile(
    r"""lost\+found|system\ volume\ information|__macosx
    |\$recycle\.bin|recycler|\.trash(?:es|-\d+)?|[#@.]recycle|network\ trash\ folder
    |[#@~.]snapshots?|@recently-snapshot|@sharesnap|\.zfs|backups\.backupdb
    |@eadir|\.?@__thumb|\.thumbnails|thmbnl|.*\.lrdata
    |proxy\ media|adobe\ premiere\ pro\ (?:audio|video)\ previews""",
    re.VERBOSE,
)
_PROXY_SUFFIXES = frozenset({".lrv", ".lrf"})  # GoPro's and Insta360's; DJI's.
_SYSTEM_REASON, _PROXY_REASON = (
    "recycle bins, snapshots and thumbnail directories",
    "camera proxies",
)
_EXCLUDED_REASON = "excluded paths"

# A denylist, unlike an allowlist, lets a rare format reach the decoder.
_NON_MEDIA_SUFFIXES = frozenset(
    """
    .txt .md .rst .log .nfo .csv .tsv .json .jsonl .xml .yaml .yml .toml .ini .cfg .plist
    .html .htm .css .js .py .pyc .ipynb .sh .bat .exe .dll .so .svg .ico .psd .ttf .otf
    .pdf .doc .docx .xls .xlsx .ppt .pptx .odt .ods .odp .rtf .epub
    .zip .tar .gz .tgz .bz2 .xz .zst .7z .rar .dmg .iso .db .sqlite .lnk .url .torrent
    .srt .vtt .ass .ssa .sub .smi .ttml .idx .lrc .cue .m3u .m3u8 .pls .mpd .xmp .aae .thm
    .npy .npz .pt .pth .pkl .safetensors .onnx .parquet .part .tmp .lock .crdownload
    """.split()  # noqa: SIM905
)
IMAGE_SUFFIXES = frozenset(
    """
    .jpg .jpeg .png .gif .webp .bmp .tif .tiff .heic .heif .avif .jxl
    .dng .cr2 .cr3 .nef .arw .raf .orf .rw2
    """.split()  # noqa: SIM905
)
RECORDING_SUFFIXES = frozenset(
    """
    .mp4 .m4v .mov .mkv .webm .avi .wmv .flv .mpg .mpeg .mts .m2ts .vob .3gp .3g2 .ogv .mxf
    .wav .mp3 .m4a .m4b .aac .flac .ogg .oga .opus .wma .amr .aif .aiff .caf .ac3 .mka
    """.split()  # noqa: SIM905
)


class DirectoryScan:
    """The possible media files under `paths`, except those that match a glob in `exclude`.

    A glob matches the end of a path, in any letter case. Unless `follow_external_links` is true,
    links that leave their input directory are only listed in `external_links`.
    """

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        exclude: Iterable[str] = (),
        *,
        follow_external_links: bool = True,
    ) -> None:
        self._exclusion = _compile_globs([exclude] if isinstance(exclude, str) else exclude)
        self._follows_external_links = follow_external_links
        self.skipped_counts: Counter[str] = Counter()
        """The number of skipped files and directories, by reason."""
        self.external_links: list[str] = []
        self.files_by_input: dict[Path, list[str]] = {}
        """Sorted relative paths, as strings for speed. "" is the input itself, if it is not a
        readable directory. Unreadable subdirectories and dangling links are included."""
        for path in map(Path, paths):
            if self._exclusion and self._is_excluded(os.path.abspath(path)):  # noqa: PTH100
                continue
            root = os.path.realpath(path)
            is_directory = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises without access)
            files = (
                self._walk_tree(str(path.absolute()), root, "", {root}) if is_directory else [""]
            )
            self.files_by_input[path] = list(files)

    def format_skipped_counts(self) -> str | None:
        """Return a sentence with `skipped_counts`, or None if nothing was skipped."""
        counts = [f"{reason}: {count}" for reason, count in sorted(self.skipped_counts.items())]
        return f"Skipped {'; '.join(counts)}." if counts else None

    def _is_excluded(self, path: str) -> bool:
        is_excluded = bool(self._exclusion and self._exclusion.match(_normalize_path(path)))
        self.skipped_counts.update([_EXCLUDED_REASON] * is_excluded)
        return is_excluded

    def _walk_tree(
        self, root: str, real_root: str, prefix: str, visited: set[str]
    ) -> Iterator[str]:
        try:
            with os.scandir(Path(root, prefix)) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except OSError:
            yield prefix.removesuffix(os.sep)
            return
        for entry in entries:
            is_directory, is_special = _classify_entry(entry)
            name, relative_path = entry.name.lower(), prefix + entry.name
            suffix = "" if is_directory else get_suffix(name)
            if is_directory and _SYSTEM_DIRECTORY_PATTERN.fullmatch(name):
                self.skipped_counts[_SYSTEM_REASON] += 1
            elif name.startswith(".") or is_special or suffix in _NON_MEDIA_SUFFIXES:
                continue
            elif suffix in _PROXY_SUFFIXES:
                self.skipped_counts[_PROXY_REASON] += 1
            elif self._exclusion and self._is_excluded(entry.path):
                continue
            elif self._is_forbidden_link(entry, real_root):
                self.external_links.append(entry.path)
            elif not is_directory:
                yield relative_path
            elif (real_path := os.path.realpath(entry)) not in visited:  # Links can form a cycle.
                visited.add(real_path)
                yield from self._walk_tree(root, real_root, relative_path + os.sep, visited)

    def _is_forbidden_link(self, entry: os.DirEntry[str], real_root: str) -> bool:
        if self._follows_external_links or not (entry.is_symlink() or entry.is_junction()):
            return False
        return not Path(os.path.realpath(entry)).is_relative_to(real_root)


def find_media_files(
    paths: Iterable[str | os.PathLike[str]], exclude: Iterable[str] = ()
) -> list[tuple[Path, Path]]:
    """Return (path, path relative to its input directory) for each file of a `DirectoryScan`.

    Any other input is returned with its base name, so that `Media` raises the cause. Skipped paths
    are counted in the log.
    """
    scan = DirectoryScan(paths, exclude)
    if message := scan.format_skipped_counts():
        logging.getLogger("harken").info(message)
    return [
        (root / name, Path(name or root.name or _get_directory_name(root)))
        for root, names in scan.files_by_input.items()
        for name in names
    ]


def find_recordings(
    paths: Sequence[str | os.PathLike[str]], exclude: Iterable[str] = (), *, visual: bool = False
) -> list[tuple[Path, Path]]:
    """Return the `find_media_files` results that can have audio or, if `visual`, a picture.

    A file that is in `paths`, or has a recording's extension, is kept even if it is corrupt. So
    is an empty directory in `paths`, which can be the mount point of an unmounted drive. Raises
    `MediaError` if there are no files.
    """
    inputs = set(map(Path, paths))
    # An explicit input is not probed, because that would consume a pipe.
    files = [
        f for f in find_media_files(paths, exclude) if f[0] in inputs or _is_media(f[0], visual)
    ]
    if not files:
        raise create_no_media_error(paths)
    empty_roots = sorted(filter(is_empty_directory, inputs))
    return files + [(root, _get_directory_name(root)) for root in empty_roots]


def create_no_media_error(paths: Iterable[str | os.PathLike[str]]) -> MediaError:
    """Return the error for `paths` that hold no media files."""
    return MediaError(f"There are no media files in {', '.join(map(str, paths))}.")


def get_suffix(path: str) -> str:
    """Return the extension of `path` in lower case, with its dot, or ""."""
    return os.path.splitext(path)[1].lower()  # noqa: PTH122 (pathlib is slow in bulk)


def get_short_names(files: Sequence[tuple[Path, Path]]) -> list[Path]:
    """Return each relative path without its suffix, unless that would collide with another."""
    counts = Counter(name.with_suffix("") for _, name in files)
    return [name if counts[name.with_suffix("")] > 1 else name.with_suffix("") for _, name in files]


def is_empty_directory(path: Path) -> bool:
    """Return whether `path` is a readable directory without entries."""
    try:
        with os.scandir(path) as entries:
            return not any(entries)
    except OSError, ValueError:
        return False


def _get_directory_name(directory: Path) -> Path:
    return Path(directory.resolve().name or "root")


def _is_media(file: Path, visual: bool) -> bool:
    if (suffix := file.suffix.lower()) in RECORDING_SUFFIXES | IMAGE_SUFFIXES:
        return visual or suffix in RECORDING_SUFFIXES or file.is_dir()
    try:
        return Media(file, log_warnings=False).has_audio or visual
    except MediaError as error:
        return file.is_dir() or isinstance(error.__cause__, OSError)


def _classify_entry(entry: os.DirEntry[str]) -> tuple[bool, bool]:
    """Return whether `entry` is a directory, and whether it is a pipe, socket or device."""
    with suppress(OSError):
        if entry.is_file() or entry.is_dir():
            return entry.is_dir(), False
        return False, bool(entry.stat())  # It raises for a dangling link.
    return False, False


def _compile_globs(globs: Iterable[str]) -> re.Pattern[str] | None:
    patterns = []
    for text in globs:
        text = _normalize_path(os.path.normpath(os.path.expanduser(text)))  # noqa: PTH111
        # A name such as "Trip [2026]" is also matched literally.
        patterns += [glob.translate(text, recursive=True, include_hidden=True, seps="/")]
        patterns += [rf"{re.escape(text)}\Z"]
    return re.compile(f"(?s:.*/)?(?:{'|'.join(patterns)})") if patterns else None


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace(os.sep, "/").lower()
