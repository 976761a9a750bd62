"""The logs of a run: `metrics.jsonl`, `loss.png` and `tensorboard/`."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from harken.files import write_atomically
from harken.formats.text import read_json_lines

type MetricRows = Sequence[Mapping[str, Any]]


def read_metrics(directory: Path) -> MetricRows:
    """Return the rows of `metrics.jsonl`, or none if it does not exist."""
    path = directory / "metrics.jsonl"
    return [row for _, row in read_json_lines(path)] if path.exists() else []


def log_metrics(directory: Path, step: int, epoch: int, metrics: Mapping[str, float]) -> None:
    """Add `metrics` to all logs. Drop rows that a killed run logged after its last checkpoint."""
    rows = [row for row in read_metrics(directory) if row["step"] < step]
    rows.append({"step": step, "epoch": epoch, **metrics})
    with write_atomically(directory / "metrics.jsonl") as temporary_path:
        temporary_path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    plot_losses(directory / "loss.png", {"": rows})
    _write_event(directory / "tensorboard" / f"events.out.tfevents.{step:010}", step, metrics)


def _write_event(path: Path, step: int, metrics: Mapping[str, float]) -> None:
    # `SummaryWriter` is avoided: its thread exits on a full disk, which blocks the caller.
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event

    values = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
    event = Event(wall_time=time.time(), step=step, summary={"value": values})
    with write_atomically(path) as temporary, closing(RecordWriter(str(temporary))) as writer:
        writer.write(event.SerializeToString())


def plot_losses(path: Path, runs: Mapping[str, MetricRows], x_key: str = "step") -> None:
    """Write a PNG with a subplot per loss, and a line for each run that has that loss."""
    from matplotlib.figure import Figure

    names = dict.fromkeys(n for rows in runs.values() for n in rows[-1] if n.endswith("loss"))
    figure = Figure(figsize=(3.6 * len(names), 3.2), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        for index, (run, rows) in enumerate(runs.items()):
            if points := [(row[x_key], row[name]) for row in rows if name in row]:
                axes.plot(*zip(*points, strict=True), ".-", color=f"C{index}", label=run)
        title = name if name.startswith("train") else f"validation {name}"
        axes.set(title=title.replace("_", " "), xlabel=x_key)
    if len(runs) > 1:
        figure.axes[0].legend(fontsize="small")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=90)
