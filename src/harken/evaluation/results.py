"""The result of `score`, as records, JSON and a table. The scale is the papers': CIDEr 1.394."""

import json
from collections.abc import ItemsView, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from harken.formats.tables import escape_unprintable

# The label, the field of `Interval` and the format of each comparison row in the table.
_COMPARISON_ROWS = (
    ("other system", "other", ".4f"),
    ("difference", "difference", "+.4f"),
    ("95% from", "low", "+.4f"),
    ("95% to", "high", "+.4f"),
    ("p", "p_value", ".3f"),
)


@dataclass(frozen=True, kw_only=True)
class MetricValues(Mapping[str, float]):
    """Scores as attributes, and as a read-only mapping by name.

    A metric that was not requested, or is undefined, is None as an attribute and is not a key.
    """

    bleu_1: float | None = None
    bleu_2: float | None = None
    bleu_3: float | None = None
    bleu_4: float | None = None
    meteor: float | None = None
    rouge_l: float | None = None
    cider: float | None = None
    spice: float | None = None
    spider: float | None = None
    spider_fl: float | None = None
    fense: float | None = None
    fense_no_penalty: float | None = None
    fense_original: float | None = None
    sbert_sim: float | None = None

    def __getitem__(self, name: str) -> float:
        if name not in METRIC_NAMES or (value := getattr(self, name)) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in METRIC_NAMES if getattr(self, name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


METRIC_NAMES = tuple(metric.name for metric in fields(MetricValues))


@dataclass(frozen=True)
class Bounds:
    """The 95% bootstrap interval of a score."""

    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class ItemScores(MetricValues):
    """The scores of one item."""

    id: str


@dataclass(frozen=True, kw_only=True)
class Subset(MetricValues):
    """The corpus scores of `count` of the items."""

    count: int
    intervals: dict[str, Bounds] | None = None


class ItemList(list[ItemScores]):
    """The value of `Scores.items`, a name that is both the per-item list and a mapping's method."""

    scores: dict[str, float]

    def __call__(self) -> ItemsView[str, float]:
        """Return the (name, corpus score) pairs, as `Mapping.items` does."""
        return self.scores.items()


@dataclass(frozen=True)
class Interval:
    """This system's score minus the `other` system's, with a 95% paired bootstrap interval."""

    other: float
    difference: float
    low: float
    high: float
    p_value: float


Comparison = dict[str, Interval]


@dataclass(frozen=True, kw_only=True)
class Scores(MetricValues):
    """The corpus scores of `count` items. Results with equal signatures are comparable."""

    count: int
    signature: str
    undefined: dict[str, str] = field(default_factory=dict)
    """The reason why each undefined metric has no value."""
    items: ItemList = field(default_factory=ItemList)
    """In the order of the references, or empty unless requested."""
    intervals: dict[str, Bounds] | None = None
    comparison: Comparison | None = None
    baseline: str | None = None
    """In a result of `score_systems`, the name of the other system in `comparison`."""
    changed_count: int | None = None
    """For the corrected captions of `score_systems(fix=True)`, how many the corrector changed."""
    audio_questions: dict[str, Subset] | None = None
    """Scores of the questions that the "gate" and the "keywords" classify as audio-related."""

    def __post_init__(self) -> None:
        # Copied, because `dataclasses.replace` passes the same list to another instance.
        object.__setattr__(self, "items", ItemList(self.items))
        self.items.scores = dict(self)


def format_scores_json(scores: Scores) -> str:
    """Return one line of JSON, in which unrequested fields are omitted and undefined ones null."""

    def serialize_record(record: Any) -> dict[str, Any]:
        null_fields = scores.undefined if isinstance(record, MetricValues) else {}
        return {
            k: v for k, v in vars(record).items() if k in null_fields or v not in (None, {}, [])
        }

    return json.dumps(scores, default=serialize_record)


def format_scores_table(scores: Scores) -> str:
    """Return an aligned table with a column for each metric, followed by the signature."""
    names = list(scores)

    def format_row(label: str, record: MetricValues) -> list[str]:
        values = (getattr(record, name) for name in names)
        return [label, *("-" if value is None else f"{value:.4f}" for value in values)]

    rows = [["", *names]]
    rows += [format_row(escape_unprintable(item.id), item) for item in scores.items]
    rows.append(format_row(f"all ({scores.count})", scores))
    if intervals := scores.intervals:
        rows.append(["  95% from", *(f"{intervals[name].low:.4f}" for name in names)])
        rows.append(["  95% to", *(f"{intervals[name].high:.4f}" for name in names)])
    for rule, subset in (scores.audio_questions or {}).items():
        rows.append(format_row(f"audio by {rule} ({subset.count})", subset))
    if comparison := scores.comparison:
        for label, key, spec in _COMPARISON_ROWS:
            rows.append([label, *(format(getattr(comparison[name], key), spec) for name in names)])
    label_width = max(len(row[0]) for row in rows)
    widths = [max(len(name), len("+0.0000")) + 2 for name in names]
    lines = [
        label.ljust(label_width) + "".join(map(str.rjust, cells, widths, strict=True))
        for label, *cells in rows
    ]
    return "\n".join([*lines, scores.signature])
