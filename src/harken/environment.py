"""The available CPU cores, optional libraries and CPU device names."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from harken.errors import DependencyError

ONNX_DEVICE = "cpu"  # Converted int8 models on ONNX Runtime.
TORCH_CPU_DEVICE = "cpu-torch"  # The original models in torch.
_TRAIN_EXTRA_MODULES = ("torch", "transformers", "peft", "accelerate")


def is_train_extra_installed() -> bool:
    """Return whether torch and the libraries built on it are installed, without importing them."""
    return all(map(find_spec, _TRAIN_EXTRA_MODULES))


def require_train_extra(feature: str) -> None:
    """Raise DependencyError, naming `feature` and the install command, if torch is missing."""
    if not is_train_extra_installed():
        raise DependencyError(
            f"{feature} needs PyTorch, from Harken's train extra. In Harken's clone, run: "
            'pip install ".[train]" (or: uv sync --extra train)'
        )


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS if set, or else the physical cores that this process may use."""
    if (requested := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(requested):
        return int(requested)
    return _count_usable_cores()


def get_launcher_shard() -> tuple[int, int]:
    """Return this process's rank and the process count under a launcher, or else (0, 1)."""
    rank, process_count = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    is_launched = rank.isdecimal() and process_count.isdecimal() and int(rank) < int(process_count)
    return (int(rank), int(process_count)) if is_launched else (0, 1)


@cache
def _count_usable_cores() -> int:
    import psutil

    limits = psutil.cpu_count(logical=False), os.process_cpu_count(), *read_cpu_quotas()
    return min(filter(None, limits), default=1)


def read_cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yield the CPU quota, in cores rounded up, of this process's cgroup and of each ancestor.

    `root` is the directory that holds /proc and /sys. Yields nothing outside Linux.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 2 names no controllers, and has both numbers in one file.
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            mount, relative_path = root / "sys/fs/cgroup" / controllers, Path(group.lstrip("/"))
            for directory in (relative_path, *relative_path.parents):
                with suppress(OSError):
                    text = " ".join((mount / directory / name).read_text() for name in names)
                    quota, period = text.split()
                    if quota.isdecimal():  # Unlimited is "max" or -1.
                        yield math.ceil(int(quota) / int(period))
