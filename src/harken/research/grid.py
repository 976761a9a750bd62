"""Ablation grids: rows of recipe overrides, each trained with several seeds and scored."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import cast

from scipy.stats import t as student_t

from harken.errors import FormatError, UsageError
from harken.evaluation import score
from harken.files import check_output_directory, compute_digest, write_atomically
from harken.formats.dialogues import read_dialogues, write_dialogues
from harken.formats.features import FeatureDirectory
from harken.formats.text import read_json_lines
from harken.generators.dialogue import Decoding
from harken.hear.answering import HearGenerator
from harken.hear.backbones.mtn import split_words
from harken.research.generation import write_answers
from harken.runtime.devices import ProcessGroup
from harken.training.checkpoint import check_run_directory, hash_data_files
from harken.training.hear.recipe import Recipe
from harken.training.loop import run_training
from harken.training.metrics_log import MetricRows, plot_losses, read_metrics
from harken.training.recipe import load_recipe, read_toml
from harken.training.splits import read_answered_turns

GRID_DIRECTORY = Path(__file__).parent.parent / "grids"
# Each column of the table, and the metric of `harken.score` that provides it.
_METRICS = {
    **{f"bleu_{order}": "bleu" for order in (1, 2, 3, 4)},
    **{name: name for name in ("meteor", "rouge_l", "cider")},
    "exact": "",
}
_RECIPE_KEY = "recipe"  # In a row, "recipe=NAME" replaces the grid's recipe.
_CONFIDENCE_LEVEL = 0.95
_logger = logging.getLogger("harken")
type _RunScores = dict[tuple[str, str], float]  # By question set and metric.


def read_grid_rows(name: str) -> dict[str, list[str]]:
    """Return the `KEY=VALUE` overrides by row name. Raise FormatError for an invalid grid."""
    rows = read_toml(name, GRID_DIRECTORY)
    for row, overrides in rows.items():
        if not isinstance(overrides, list) or not all(isinstance(item, str) for item in overrides):
            raise FormatError(f'{name}: write the row {row} as a list, such as ["hear.n_max=3"].')
        if Path(row).name != row or row.startswith("."):
            raise FormatError(f"{name}: the row name {row} is not a valid directory name.")
    return rows


@dataclass(frozen=True)
class Grid:
    """The runs of an ablation study, and how they are evaluated."""

    rows: Mapping[str, Sequence[str]]
    recipe_name: str | None
    overrides: Sequence[str]
    seeds: Sequence[int]
    test_paths: Sequence[Path]
    metrics: Sequence[str]
    decoding: Decoding
    selected_rows: Sequence[str] = ()
    reference_paths: Sequence[Path] = ()
    """For each test file, the references of its last turns. Without them, all turns are scored."""
    audio_questions: bool = False
    """Whether to also score the audio-related questions separately, as in the paper's figure 7."""
    baseline_row: str | None = None
    """The row that the others are compared with, seed by seed."""

    def run_experiments(self, output_directory: Path, device: str | None = None) -> str:
        """Complete all runs and return the table. Raise UsageError for conflicting settings."""
        self._check_options()
        _check_report(output_directory, self.rows)
        runs = self._find_finished_runs(output_directory)
        runs += product(self.seeds, self.selected_rows or self.rows)
        # Validate every row, and the settings of every earlier run, before any training.
        recipes = {(row, seed): self._load_recipe(row, seed) for seed, row in runs}
        for (row, seed), recipe in recipes.items():
            check_run_directory(output_directory / row / f"seed-{seed}", recipe, resume=True)
        processes, table = ProcessGroup(device), ""
        results: dict[str, dict[Path, _RunScores]] = {row: {} for row in self.rows}
        for (row, seed), recipe in recipes.items():
            _logger.info("Row %s, seed %d.", row, seed)
            directory = output_directory / row / f"seed-{seed}"
            answer_paths = self._train_and_generate(recipe, directory, processes, device)
            if processes.is_main_process:
                results[row][directory] = self._score_run(answer_paths)
                table = _write_report(output_directory, results, self.baseline_row)
        return table

    def _check_options(self) -> None:
        if unknown := set(self.metrics) - set(_METRICS):
            raise UsageError(f"{', '.join(sorted(unknown))} is not among {', '.join(_METRICS)}.")
        if not self.rows or {*self.selected_rows, self.baseline_row} - {*self.rows, None}:
            raise UsageError(f"The grid has only these rows: {', '.join(self.rows) or 'none'}.")
        if self.selected_rows and self.baseline_row not in (None, *self.selected_rows):
            raise UsageError(f"--baseline {self.baseline_row} must be among the rows of --only.")
        if "exact" in self.metrics and (self.reference_paths or self.audio_questions):
            raise UsageError(
                "The metric exact cannot be combined with --refs or --audio-questions."
            )
        if self.reference_paths and len(self.reference_paths) != len(self.test_paths):
            raise UsageError(
                f"There are {len(self.test_paths)} --test files and {len(self.reference_paths)} "
                "--refs files. Give one --refs for each --test, in the same order."
            )
        for test_path, reference_path in zip(self.test_paths, self.reference_paths, strict=False):
            _check_references(test_path, reference_path)

    def _find_finished_runs(self, output_directory: Path) -> list[tuple[int, str]]:
        """Return the (seed, row) pairs of earlier invocations, which stay in the table."""
        runs = {path.parent for path in output_directory.glob("*/seed-[0-9]*/answers-*.json")}
        pairs = ((run.name.removeprefix("seed-"), run.parent.name) for run in runs)
        return sorted((int(n), row) for n, row in pairs if n.isdecimal() and row in self.rows)

    def _load_recipe(self, row: str, seed: int) -> Recipe:
        name, overrides = self.recipe_name, list(self.overrides)
        for override in self.rows[row]:
            key, _, value = map(str.strip, override.partition("="))
            if key == _RECIPE_KEY:
                name = value
            else:
                overrides.append(override)
        if not name:
            raise UsageError(f"The row {row} names no recipe. Pass --recipe, such as hear-t5.")
        recipe = load_recipe(name, [*overrides, f"train.seed={seed}"])
        if not isinstance(recipe, Recipe) or not (self.test_paths or recipe.data.valid):
            raise UsageError("A grid needs a HEAR recipe, and --test or data.valid to score on.")
        return recipe

    def _train_and_generate(
        self, recipe: Recipe, directory: Path, processes: ProcessGroup, device: str | None
    ) -> dict[Path, Path]:
        """Return the answer file of each test file, training and generating if one is missing."""
        test_paths = self.test_paths or [cast(Path, recipe.data.valid)]
        if len({path.stem for path in test_paths}) < len(test_paths):
            raise UsageError("The test files name the table's columns. Give them different names.")
        answer_paths, all_turns = {}, not self.reference_paths
        suffix = "" if all_turns else "-last"
        for path in test_paths:
            cache_key = _compute_answers_key(recipe, path, self.decoding)
            answer_paths[path] = directory / f"answers-{path.stem}-{cache_key}{suffix}.json"
        if pending := {test: path for test, path in answer_paths.items() if not path.exists()}:
            features = FeatureDirectory(recipe.data.features) if recipe.data.features else None
            read_file = read_answered_turns if all_turns else read_dialogues
            videos = [dialogue.video for path in pending for dialogue in read_file(path)]
            if features:
                features.validate_clips(videos)
            run_training(recipe, directory, resume=True, device=device)
            generator = HearGenerator(directory, processes.device, backbone=recipe.model.backbone)
            for test_path, path in pending.items():
                dialogues = read_dialogues(test_path)
                write_answers(
                    path, dialogues, all_turns, generator, features, self.decoding, processes
                )
        return answer_paths

    def _score_run(self, answer_paths: Mapping[Path, Path]) -> _RunScores:
        """Return the scores of each test file, and of its audio-related questions if requested."""
        reference_paths = dict(zip(self.test_paths, self.reference_paths, strict=False))
        values: _RunScores = {}
        for test_path, answer_path in answer_paths.items():
            if not (reference_paths or self.audio_questions):
                scores = _score_answers(answer_path, test_path, self.metrics)
                values |= {(test_path.stem, name): value for name, value in scores.items()}
                continue
            result = score(
                answer_path,
                reference_paths.get(test_path, test_path),
                metrics=sorted({_METRICS[name] for name in self.metrics}),
                protocol=None if reference_paths else "coco",
                turns="last" if reference_paths else "all",
                audio_questions=self.audio_questions,
            )
            subsets = (result.audio_questions or {}).items()
            named = [(f"{test_path.stem}/{rule}", part) for rule, part in subsets if part.count]
            for label, part in [(test_path.stem, result), *named]:
                values |= {(label, name): float(getattr(part, name)) for name in self.metrics}
        return values


def _check_references(test_path: Path, reference_path: Path) -> None:
    """Raise FormatError if `score` would refuse to pair the two files after training."""
    dialogues = [
        replace(dialogue, turns=(*dialogue.turns[:-1], replace(dialogue.turns[-1], answer="yes")))
        for dialogue in read_dialogues(test_path)
    ]
    with TemporaryDirectory() as directory:
        write_dialogues(path := Path(directory, test_path.name), dialogues, {})
        try:
            score(path, reference_path, metrics=["rouge_l"], protocol="coco")
        except FormatError as error:
            raise FormatError(str(error).replace(str(path), str(test_path))) from None


def _compute_answers_key(recipe: Recipe, test_path: Path, decoding: Decoding) -> str:
    """Return a digest of the test file, of its videos' features and of `decoding`."""
    data = recipe.data.model_copy(update={"train": test_path, "valid": None})
    hashes = hash_data_files(recipe.model_copy(update={"data": data}))
    return compute_digest(hashes.get(str(test_path)), hashes.get(str(data.features)), decoding)


def _score_answers(answer_path: Path, test_path: Path, metrics: Sequence[str]) -> dict[str, float]:
    """Return `metrics` over all turns, each against one reference, as in the paper's ablations."""
    answers, references = (
        [turn.answer for dialogue in read_dialogues(path) for turn in dialogue.turns]
        for path in (answer_path, test_path)
    )
    pairs = zip(map(split_words, answers), map(split_words, references), strict=True)
    values = {"exact": mean(answer == reference for answer, reference in pairs)}
    if requested := sorted({_METRICS[name] for name in metrics} - {""}):
        scores = score(answers, [[reference] for reference in references], metrics=requested)
        values |= {name: getattr(scores, name) for name in metrics if _METRICS[name]}
    return {name: float(values[name]) for name in metrics}


def _check_report(directory: Path, rows: Collection[str]) -> None:
    """Raise UsageError if `directory` has a report that is not this grid's."""
    check_output_directory(directory)
    path = directory / "scores.jsonl"
    if any((directory / name).exists() for name in ("table.md", "losses.png", path.name)) and not (
        path.exists() and all(line.get("row") in rows for _, line in read_json_lines(path))
    ):
        raise UsageError(f"{directory} holds a report of other rows. Use another --out.")


def _write_report(
    directory: Path, results: Mapping[str, Mapping[Path, _RunScores]], baseline_row: str | None
) -> str:
    """Write `table.md`, `scores.jsonl` and `losses.png`, and return the table."""
    results = {row: runs for row, runs in results.items() if runs}
    lines = [
        json.dumps({"row": row, "run": run.name, "test": test, "metric": metric, "value": value})
        for row, runs in results.items()
        for run, scores in runs.items()
        for (test, metric), value in scores.items()
    ]
    table = _format_table({row: list(runs.values()) for row, runs in results.items()})
    if baseline_row in results:
        table += _format_differences(results, baseline_row)
    for name, text in (("scores.jsonl", "\n".join(lines) + "\n"), ("table.md", table)):
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    curves = {row: _average_curves(runs) for row, runs in results.items()}
    plot_losses(directory / "losses.png", curves, x_key="epoch")
    return table


def _format_table(results: Mapping[str, Sequence[_RunScores]]) -> str:
    """Return a Markdown table of means, with sample standard deviations from two seeds up."""
    columns = list(next(iter(results.values()))[0])
    lines = []
    for row, runs in results.items():
        samples = ([scores[column] for scores in runs] for column in columns)
        cells = (f"{mean(s):.3f}" + (f" ± {stdev(s):.3f}" if s[1:] else "") for s in samples)
        lines.append([row, str(len(runs)), *cells])
    return _format_markdown("Row", columns, lines)


def _format_differences(results: Mapping[str, Mapping[Path, _RunScores]], baseline_row: str) -> str:
    """Return a table of each row minus `baseline_row`, over the seeds that both have."""
    baseline = {run.name: scores for run, scores in results[baseline_row].items()}
    columns, lines = list(next(iter(baseline.values()))), []
    for row, runs in results.items():
        pairs = [
            (scores, baseline[run.name]) for run, scores in runs.items() if run.name in baseline
        ]
        if pairs and row != baseline_row:
            samples = ([own[column] - other[column] for own, other in pairs] for column in columns)
            lines.append([row, str(len(pairs)), *map(_format_interval, samples)])
    title = f"Minus {baseline_row} [{_CONFIDENCE_LEVEL:.0%} interval]"
    return "\n" + _format_markdown(title, columns, lines) if lines else ""


def _format_interval(differences: Sequence[float]) -> str:
    """Return the mean of `differences`, with Student's t interval from two seeds up."""
    center, count = mean(differences), len(differences)
    if count < 2:
        return f"{center:+.3f}"
    quantile = student_t.ppf((1 + _CONFIDENCE_LEVEL) / 2, count - 1)
    margin = quantile * stdev(differences) / count**0.5
    return f"{center:+.3f} [{center - margin:+.3f}, {center + margin:+.3f}]"


def _format_markdown(
    title: str, columns: Sequence[tuple[str, str]], lines: Sequence[Sequence[str]]
) -> str:
    header = [title, "Seeds", *map(" ".join, columns)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *lines))


def _average_curves(run_directories: Collection[Path]) -> MetricRows:
    """Return the mean over runs of the last validation in each epoch."""
    curves = ({row["epoch"]: row for row in read_metrics(run)}.values() for run in run_directories)
    epochs = zip(*curves, strict=False)
    return [{name: mean(row[name] for row in rows) for name in rows[0]} for rows in epochs]
