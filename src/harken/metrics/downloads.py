"""Downloading the files of official metrics from their publishers, with pinned checksums."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from harken.errors import ModelError
from harken.files import find_disk_write_error, get_cache_directory


class RemoteFile(NamedTuple):
    """A published file, which is used only if its SHA-256 matches."""

    url: str
    sha256: str
    megabytes: int

    @property
    def name(self) -> str:
        """The file's name, both at `url` and on disk."""
        return self.url.rpartition("/")[2]


def get_download_directory() -> Path:
    """Return the directory of downloaded files, which may not exist yet."""
    return get_cache_directory().absolute() / "downloads"


def fetch_file(remote: RemoteFile) -> Path:
    """Return the verified file, downloading it if it is missing or damaged, or raise ModelError."""
    import pooch

    directory = get_download_directory()

    def download_file(*arguments: Any, **options: Any) -> Any:
        logging.getLogger("harken").warning(
            "Downloading %s (%d MB) into %s, once.", remote.name, remote.megabytes, directory
        )
        return pooch.HTTPDownloader(chunk_size=1 << 20)(*arguments, **options)

    pooch.get_logger().setLevel(logging.WARNING)
    checksum = f"sha256:{remote.sha256}"
    try:
        return Path(
            pooch.retrieve(remote.url, checksum, remote.name, directory, None, download_file)
        )
    except OSError as error:  # It includes the errors of requests.
        reason = error.strerror or find_disk_write_error(error) or type(error).__name__
        raise ModelError(
            f"{remote.url} could not be downloaded ({reason}). Retry with a network and a "
            f"writable HARKEN_CACHE, or copy that file into {directory}."
        ) from error
    except ValueError as error:
        raise ModelError(
            f"The download of {remote.url} does not have the SHA-256 {remote.sha256}, and was "
            "deleted. Retry, and check whether a proxy alters downloads."
        ) from error
