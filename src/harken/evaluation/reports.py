"""Tables of several systems' scores, as text, Markdown, LaTeX, CSV or JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from wcwidth import ljust

from harken.errors import UsageError
from harken.evaluation.results import METRIC_NAMES, MetricValues, Scores, format_scores_json
from harken.formats.tables import escape_latex, escape_markdown, escape_unprintable, format_csv_row

TableFormat = Literal["text", "markdown", "latex", "csv", "json"]

_TITLES = {f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)} | {
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr-D",
    "spice": "SPICE",
    "spider": "SPIDEr",
    "spider_fl": "SPIDEr-FL",
    "fense": "FENSE (Harken)",
    "fense_no_penalty": "FENSE (Harken), no penalty",
    "fense_original": "FENSE",
    "sbert_sim": "SBERT-sim",
}
_COMPARISON_COLUMNS = {
    "difference": "difference",
    "low": "difference_low",
    "high": "difference_high",
    "p_value": "p_value",
}


class _Row(NamedTuple):
    label: str
    item_count: str
    values: list[str]
    intervals: list[str]  # Empty if the row has none.

    @property
    def is_comparison(self) -> bool:
        """Whether the row compares the system above it with a baseline."""
        return not self.item_count


def format_scores(systems: Mapping[str, Scores], format: TableFormat = "text") -> str:
    """Return a table of the result of `score_systems`, with a final newline.

    Raise UsageError for an unknown `format`, or if there is no system.
    """
    formatters = {
        "text": _format_text,
        "markdown": _format_markdown,
        "latex": _format_latex,
        "csv": _format_csv,
        "json": _format_json,
    }
    if format not in formatters:
        raise UsageError(f"format should be one of {', '.join(formatters)}, not {format!r}.")
    if not systems or not all(isinstance(scores, Scores) for scores in systems.values()):
        raise UsageError("`systems` should be a mapping from names to scores, with at least one.")
    metrics = [name for name in METRIC_NAMES if any(name in s for s in systems.values())]
    return formatters[format](systems, metrics)


def _list_subsets(scores: Scores) -> Iterator[tuple[str, int, MetricValues]]:
    """Yield the label, the item count and the scores of each audio subset and each item."""
    for rule, subset in (scores.audio_questions or {}).items():
        yield f"audio by {rule}", subset.count, subset
    for item in scores.items:
        yield item.id, 1, item


def _list_rows(systems: Mapping[str, Scores], metrics: list[str]) -> Iterator[_Row]:
    def format_cells(template: str, values: Mapping[str, object]) -> list[str]:
        return [template.format(values[name]) if name in values else "-" for name in metrics]

    def make_row(label: str, count: int, scores: MetricValues) -> _Row:
        intervals = getattr(scores, "intervals", None)
        bounds = format_cells("[{0.low:.3f}, {0.high:.3f}]", intervals) if intervals else []
        return _Row(label, str(count), format_cells("{:.3f}", scores), bounds)

    for name, scores in systems.items():
        changes = "" if scores.changed_count is None else f" ({scores.changed_count} changed)"
        yield make_row(name + changes, scores.count, scores)
        if comparison := scores.comparison:
            yield _Row(
                f"difference from {scores.baseline or 'the other system'}",
                "",
                format_cells("{0.difference:+z.3f}", comparison),
                format_cells("[{0.low:+z.3f}, {0.high:+z.3f}]", comparison),
            )
            yield _Row("p", "", format_cells("{0.p_value:.3f}", comparison), [])
        for label, count, subset in _list_subsets(scores):
            yield make_row(f"{name}: {label}", count, subset)


def _list_signatures(systems: Mapping[str, Scores]) -> list[str]:
    return list(dict.fromkeys(scores.signature for scores in systems.values()))


def _list_titles(systems: Mapping[str, Scores], metrics: list[str]) -> list[str]:
    titles = _TITLES
    if any("|spider_fl:harken-" in signature for signature in _list_signatures(systems)):
        titles = titles | {"spider_fl": "SPIDEr-FL (Harken)"}
    return ["System", "Items", *(titles[name] for name in metrics)]


def _format_text(systems: Mapping[str, Scores], metrics: list[str]) -> str:
    grid = [["", "items", *metrics]]
    for row in _list_rows(systems, metrics):
        label = "  " * row.is_comparison + escape_unprintable(row.label)
        grid.append([label, row.item_count, *row.values])
        if row.intervals:
            grid.append(["  95% interval", "", *row.intervals])
    label_width, *widths = (max(map(len, column)) + 2 for column in zip(*grid, strict=True))
    lines = [
        ljust(label, label_width) + "".join(map(str.rjust, cells, widths, strict=True))
        for label, *cells in grid
    ]
    return "\n".join([*lines, *_list_signatures(systems), ""])


def _format_markdown(systems: Mapping[str, Scores], metrics: list[str]) -> str:
    grid = [_list_titles(systems, metrics), ["---", *["--:"] * (len(metrics) + 1)]]
    for label, item_count, values, intervals in _list_rows(systems, metrics):
        cells = map(" ".join, zip(values, intervals, strict=True)) if intervals else values
        grid.append([escape_markdown(label), item_count, *cells])
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in grid)
    return table + "".join(f"\n`{signature}`\n" for signature in _list_signatures(systems))


def _format_latex(systems: Mapping[str, Scores], metrics: list[str]) -> str:
    def format_line(label: str, item_count: str, cells: list[str], size: str = "") -> str:
        # Math mode gives a minus sign.
        numbers = (size + re.sub(r"[-+][\d.]+", r"$\g<0>$", cell) for cell in cells)
        return " & ".join([label, item_count, *numbers]) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}. Brackets hold 95% bootstrap intervals."]
    lines += [f"% {signature}" for signature in _list_signatures(systems)]
    lines += [rf"\begin{{tabular}}{{lr{'c' * len(metrics)}}}", r"\toprule"]
    lines += [" & ".join(_list_titles(systems, metrics)) + r" \\", r"\midrule"]
    for row in _list_rows(systems, metrics):
        label = r"\quad " * row.is_comparison + escape_latex(row.label)
        lines.append(format_line(label, row.item_count, row.values))
        if row.intervals:
            lines.append(format_line("", "", row.intervals, r"\scriptsize "))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _format_csv(systems: Mapping[str, Scores], metrics: list[str]) -> str:
    records: list[dict[str, str | float | None]] = []
    for name, scores in systems.items():
        for label, count, subset in [("all", scores.count, scores), *_list_subsets(scores)]:
            record: dict[str, str | float | None]
            record = {"system": name, "subset": label, "count": count, **subset}
            for metric, bounds in (getattr(subset, "intervals", None) or {}).items():
                record |= {f"{metric}_low": bounds.low, f"{metric}_high": bounds.high}
            if subset is scores:
                record |= {"baseline": scores.baseline, "changed_count": scores.changed_count}
                for metric, interval in (scores.comparison or {}).items():
                    for key, suffix in _COMPARISON_COLUMNS.items():
                        record[f"{metric}_{suffix}"] = getattr(interval, key)
            records.append(record | {"signature": scores.signature})
    suffixes = ["", "_low", "_high", *(f"_{suffix}" for suffix in _COMPARISON_COLUMNS.values())]
    columns = ["system", "subset", "count", "baseline", "changed_count"]
    columns += [*(metric + suffix for metric in metrics for suffix in suffixes), "signature"]
    columns = [name for name in columns if any(r.get(name) is not None for r in records)]
    rows = ([record.get(name) for name in columns] for record in records)
    return format_csv_row(columns) + "".join(map(format_csv_row, rows))


def _format_json(systems: Mapping[str, Scores], metrics: list[str]) -> str:
    members = (f"{json.dumps(name)}: {format_scores_json(s)}" for name, s in systems.items())
    return f"{{{', '.join(members)}}}\n"
