"""Downloading a base model into Hugging Face's cache."""

import io
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatch
from http import HTTPStatus
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import (
    build_hf_headers,
    hf_raise_for_status,
    http_backoff,
    validate_repo_id,
)
from tqdm import tqdm

from harken.errors import ModelError
from harken.files import find_disk_write_error

_logger = logging.getLogger("harken")
_WEIGHT_FILE_PATTERN = "model*.safetensors"
_ALLOWED_FILE_PATTERNS = ("*.json", "*.txt", _WEIGHT_FILE_PATTERN)  # Pickles can run code.
_MAX_TIMEOUT_SECONDS = 24 * 3600  # epoll's limit is 2**31 ms, about 25 days.
_MAX_LISTING_RETRIES = 3  # After 1, 2 and 4 s, unless the hub names a delay.
_STALE_DOWNLOAD_SECONDS = 3600  # Heuristic. After this long without a write, its process is dead.
_MIN_PROGRESS_BYTES = 10**7  # Heuristic. Smaller files download too quickly to need progress.
_PROGRESS_LINE_COUNT = 20
_ACCESS_ERRORS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class _LineProgress(tqdm):
    """Logs lines for a large file. Unlike a bar, they can share a terminal or a log file."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"file": io.StringIO(), "disable": False})

    def update(self, n: float = 1) -> None:
        previous, total = self.n, self.total or 0
        super().update(n)
        interval = total / _PROGRESS_LINE_COUNT
        if total > _MIN_PROGRESS_BYTES and self.n // interval > previous // interval:
            _logger.warning("  %.0f of %.0f MB", self.n / 1e6, total / 1e6)

    def update_transfer(self, *_: object, **__: object) -> None:
        """Do nothing. Without this method, the hub's client creates a second progress bar."""

    set_transfer_postfix_str = update_transfer


def download_model(
    name: str, revision: str | None, megabytes: int | None, damaged_files: Collection[str] = ()
) -> Path:
    """Download the model's missing files and its `damaged_files`, and return its directory.

    `revision` defaults to the newest. Raises ModelError, with the cause, on any failure.
    """
    # The hub's client reads these from the environment, and larger values raise OverflowError.
    for timeout_name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        timeout_seconds = min(getattr(constants, timeout_name), _MAX_TIMEOUT_SECONDS)
        setattr(constants, timeout_name, timeout_seconds)
    try:
        sizes = _list_file_sizes(name, revision)
        has_weights = any(fnmatch(file, _WEIGHT_FILE_PATTERN) for file in sizes)
        if "config.json" not in sizes or not has_weights:
            raise ModelError(f"{name} has no safetensors weights with a config. Choose another.")
        size = megabytes or round(sum(sizes.values()) / 1e6)
        reason = "to replace a damaged file" if damaged_files else "once"
        cache_directory = constants.HF_HUB_CACHE
        _logger.warning("Downloading %s (%d MB) into %s, %s.", name, size, cache_directory, reason)
        _delete_incomplete_files(name)
        # The weights come last, so their presence implies the rest. Threads would delay Ctrl-C.
        for file in sorted(sizes, key=lambda file: fnmatch(file, _WEIGHT_FILE_PATTERN)):
            # Only force_download also replaces the copy in the store that models share.
            force = file in damaged_files
            path = hf_hub_download(
                name, file, revision=revision, force_download=force, tqdm_class=_LineProgress
            )
    except ModelError:
        raise
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        model = f"{name} ({megabytes} MB)" if megabytes else name
        message = _describe_error(error, model, is_pinned=bool(revision))
        raise ModelError(message) from error
    _delete_incomplete_files(name)
    return Path(path).parent


def _list_file_sizes(name: str, revision: str | None) -> dict[str, int]:
    """Request what `model_info` does, but with the client's retries on 429 and 5xx."""
    validate_repo_id(name)
    response = http_backoff(
        "GET",
        f"{constants.ENDPOINT}/api/models/{name}{f'/revision/{revision}' if revision else ''}",
        params={"blobs": True},
        headers=build_hf_headers(),
        timeout=constants.HF_HUB_ETAG_TIMEOUT,
        max_retries=_MAX_LISTING_RETRIES,
        retry_on_exceptions=(),
    )
    hf_raise_for_status(response)
    sizes = {file["rfilename"]: file.get("size") or 0 for file in response.json()["siblings"]}
    return {
        file: size
        for file, size in sizes.items()
        if "/" not in file and any(fnmatch(file, pattern) for pattern in _ALLOWED_FILE_PATTERNS)
    }


def _delete_incomplete_files(name: str) -> None:
    """Delete killed processes' partial files, which the hub's client would leave forever."""
    directory = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
    for path in directory.expanduser().rglob("*.incomplete"):
        with suppress(OSError):
            is_superseded = path.with_name(path.name.partition(".")[0]).exists()
            if is_superseded or time.time() - path.stat().st_mtime > _STALE_DOWNLOAD_SECONDS:
                path.unlink()


def _describe_error(error: Exception, model: str, *, is_pinned: bool) -> str:
    cache_directory = constants.HF_HUB_CACHE
    permission_error = isinstance(error, PermissionError) and error.strerror
    if cause := find_disk_write_error(error) or permission_error:
        return (
            f"The model {model} cannot be stored in {cache_directory} ({cause}). "
            "Set HF_HOME to a writable directory with free space."
        )
    http_error = error if isinstance(error, HfHubHTTPError) else error.__cause__
    status = http_error.response.status_code if isinstance(http_error, HfHubHTTPError) else None
    if not is_pinned and (status in _ACCESS_ERRORS or isinstance(error, HFValidationError)):
        return f"{model} is neither a directory nor a model open to you on Hugging Face. Check it."
    # A model's own directory holds links into a store that all models share.
    return (
        f"The model {model} could not be downloaded from Hugging Face "
        f"({f'HTTP {status}' if status else type(error).__name__}). Retry with a network, or "
        f"copy the whole directory {cache_directory} from a machine that has the model."
    )
