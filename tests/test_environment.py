import subprocess
import sys

import pytest

from harken import environment

RUN_WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "peft", "accelerate"]))
from harken import *
from harken.__main__ import main
main()
"""


@pytest.mark.parametrize(
    "arguments",
    [
        "train gate",
        "grid table-3 --recipe hear-t5-cpu --out grid",
        "extract {example} --out features",
        "generate --model run --dialogs in.json --out out.json",
        "ask {example} Why? --model {fixtures}/run",
        "ask {example} Why? --device cuda",
        "listen {example} --device cpu-torch",
        "listen {example} --ear some/classifier",
        "caption {example} --model {fixtures}/models --ear {fixtures}/models",
    ],
)
def test_feature_that_needs_torch_names_install_command(arguments, example, format_1, tmp_path):
    words = [word.format(example=example, fixtures=format_1) for word in arguments.split()]
    command = [sys.executable, "-c", RUN_WITHOUT_TORCH, *words]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = (line for line in process.stderr.splitlines() if not line.startswith("Converting"))
    assert process.returncode == 1 and 'pip install ".[train]"' in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "10000 100000\n"}, [1]),
        ("0::/", {}, []),
        (
            "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_cpu_quota_is_read_from_cgroup_and_ancestors(tmp_path, cgroup, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": cgroup}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(environment.read_cpu_quotas(tmp_path)) == expected


def test_thread_count_respects_cpu_quota(monkeypatch):
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    monkeypatch.setattr("os.process_cpu_count", lambda: 128)
    monkeypatch.setattr(environment, "read_cpu_quotas", lambda: [8, 3])
    assert environment._count_usable_cores.__wrapped__() == 3
