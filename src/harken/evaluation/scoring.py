"""`harken.score` and `harken.score_systems`: from files or lists to scores with a signature."""

import logging
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import harken
from harken.errors import FormatError, UsageError
from harken.evaluation import bootstrap
from harken.evaluation.pairing import (
    CaptionSource,
    EntryPairs,
    LoadedSource,
    load_source,
    pair_baseline,
    pair_systems,
)
from harken.evaluation.results import ItemList, ItemScores, Scores, Subset
from harken.hear.keywords import has_keyword
from harken.metrics import fense_original, protocols
from harken.metrics.aggregation import MetricStatistics, score_corpus, score_items
from harken.metrics.cider import DocumentFrequencies
from harken.metrics.protocols import prepare_references
from harken.metrics.selection import DEFAULT_METRICS, document_frequencies, parse_metric_names
from harken.metrics.spice import set_up_spice
from harken.metrics.suite import DETECTORS, MetricSuite
from harken.metrics.treebank import TOKENIZER_NAME

_FIXED_SUFFIX = " + fix"
_AUDIO_SCORE_THRESHOLD = 0.7  # The gate score of an audio-related question in HEAR's figure 7.
_UNDEFINED_CIDER_MESSAGE = (
    "CIDEr is undefined here: its inverse document frequencies need at least two items with "
    "different references. Name a corpus with --frequencies (frequencies= in Python)."
)


@dataclass(frozen=True, kw_only=True)
class _Options:
    """The keyword arguments of `score`, except `compare`."""

    protocol: str | None = None
    column: str | None = None
    refs_column: str | Sequence[str] = ()
    metrics: str | Sequence[str] | None = None
    per_item: bool = False
    turns: str = "last"
    first_reference: bool = False
    subset: bool = False
    frequencies: CaptionSource | DocumentFrequencies | None = None
    audio_questions: bool = False
    intervals: bool = False
    detector: str | None = None
    fense_encoder: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.protocol is not None:
            _check_choice("protocol", self.protocol, list(protocols.PROTOCOLS))
        if self.detector is not None:
            _check_choice("detector", self.detector, DETECTORS)
        _check_choice("turns", self.turns, ["last", "all"])
        self.list_metric_names()

    def list_metric_names(self) -> list[str]:
        """Return the canonical names of the metrics, or raise UsageError."""
        return parse_metric_names(DEFAULT_METRICS if self.metrics is None else self.metrics)


class _System(NamedTuple):
    hypotheses: list[str]
    baseline: str | None = None
    changed_count: int | None = None


class _TestSet(NamedTuple):
    pairs: EntryPairs  # With the first system's hypotheses.
    protocol: str
    subset_masks: dict[str, list[bool]]


def score(
    hypotheses: CaptionSource,
    references: CaptionSource,
    *,
    protocol: str | None = None,
    column: str | None = None,
    refs_column: str | Sequence[str] = (),
    metrics: str | Sequence[str] | None = None,
    per_item: bool = False,
    turns: str = "last",
    first_reference: bool = False,
    subset: bool = False,
    frequencies: CaptionSource | DocumentFrequencies | None = None,
    compare: CaptionSource | None = None,
    audio_questions: bool = False,
    intervals: bool = False,
    detector: str | None = None,
    fense_encoder: str | PathLike[str] | None = None,
) -> Scores:
    """Return the scores of one hypothesis for each item against that item's references.

    Args:
        hypotheses: A file, a mapping from ids to texts, or a list of texts.
        references: The same, with a list of texts for each item.
        protocol: "coco", "dstc7" or "dstc8". By default, that of the challenge which the
            references identify, or else "coco".
        column: The column or field that holds the hypotheses, in `compare` too.
        refs_column: The columns or fields that hold the references.
        metrics: Any of "bleu", "meteor", "rouge_l", "cider", "spice", "spider", "spider_fl",
            "fense", "fense_original" and "sbert_sim". The first four by default. A metric's
            components are returned with it, such as `fense_no_penalty` with "fense".
        per_item: Also return each item's scores.
        turns: Score the "last" turn of each dialogue, or "all".
        first_reference: Use only each item's first reference.
        subset: Allow references without a hypothesis.
        frequencies: References to take CIDEr's document frequencies from, instead of those scored.
        compare: Another system's hypotheses, for paired bootstrap intervals.
        audio_questions: Also score the audio-related questions separately. This loads the gate.
        intervals: Also return each score's 95% bootstrap interval.
        detector: The fluency detector of "spider_fl": "original" or "harken". By default, the
            original if it is on disk.
        fense_encoder: A Sentence-BERT name or directory for "fense_original" and "sbert_sim",
            instead of the paper's.

    Raises:
        UsageError: An option is invalid.
        FormatError: A source is malformed, or its ids or questions differ from the references'.
        ModelError: A metric's model, tables or tool cannot be loaded.
        DependencyError: The original FENSE is requested, and torch is not installed.
    """
    options = _Options(
        protocol=protocol,
        column=column,
        refs_column=refs_column,
        metrics=metrics,
        per_item=per_item,
        turns=turns,
        first_reference=first_reference,
        subset=subset,
        frequencies=frequencies,
        audio_questions=audio_questions,
        intervals=intervals,
        detector=detector,
        fense_encoder=fense_encoder,
    )
    test_set, texts = _load_hypotheses([hypotheses], compare, references, options)
    # The baseline's name is empty, so that the result does not report it.
    systems = {"system": _System(texts[0], None if compare is None else "")}
    if compare is not None:
        systems[""] = _System(texts[1])
    return _score_all(systems, test_set, options)["system"]


def score_systems(
    systems: Mapping[str, CaptionSource] | Sequence[str | PathLike[str]],
    references: CaptionSource,
    *,
    compare: CaptionSource | None = None,
    fix: bool = False,
    corrector: str | Path | None = None,
    intervals: bool = True,
    **options: Any,
) -> dict[str, Scores]:
    """Return each system's scores by name, on the same items, for `format_scores`.

    Args:
        systems: A mapping from names to hypotheses, or a list of files, named by their paths.
        references: As for `score`.
        compare: The baseline of every other system: a name or file in `systems`, or else further
            hypotheses, which become the first entry.
        fix: Also score each system after `harken.fix`, as "NAME + fix", against itself before.
        corrector: A trained corrector's directory, which implies `fix`.
        intervals: Also return each score's 95% bootstrap interval.
        **options: The other keywords of `score`. With `subset`, the items are those that all
            systems have.

    Raises:
        HarkenError: As for `score`. It is a UsageError if two systems have the same name.
    """
    settings = _Options(intervals=intervals, **options)
    sources, baseline = _name_systems(systems, compare)
    extra_baseline = None if baseline in sources else compare
    test_set, texts = _load_hypotheses(list(sources.values()), extra_baseline, references, settings)
    rows = [] if extra_baseline is None else [(str(baseline), _System(texts.pop()))]
    for name, hypotheses in zip(sources, texts, strict=True):
        rows.append((name, _System(hypotheses, None if name == baseline else baseline)))
        if fix or corrector:
            from harken import correction  # Plain scoring must not load a model.

            corrected = correction.fix(hypotheses, model=corrector)
            changed_count = sum(map(str.__ne__, hypotheses, corrected, strict=True))
            rows.append((name + _FIXED_SUFFIX, _System(corrected, name, changed_count)))
    _check_unique_names([name for name, _ in rows])
    return _score_all(dict(rows), test_set, settings)


def set_up_metric(name: str) -> None:
    """Download and start what "spice" or the original "fense" needs, or raise HarkenError."""
    functions = {"spice": set_up_spice, "fense": fense_original.set_up_fense}
    _check_choice("The metric", name, list(functions))
    functions[name]()


def _check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{option} should be one of {', '.join(choices)}, not {value!r}.")


def _check_unique_names(names: list[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"Two systems are named {duplicates[0]!r}. Give each once, or rename one.")


def _name_files(paths: Sequence[Path]) -> list[str]:
    """Return the stems, or if they collide, the fewest trailing path components that differ."""
    names, all_parts = [path.stem for path in paths], [path.absolute().parts for path in paths]
    for part_count in range(1, max(map(len, all_parts)) + 1):
        if len(set(names)) < len(set(all_parts)):
            names = ["/".join(parts[-part_count:]) for parts in all_parts]
    return names


def _name_systems(
    systems: Mapping[str, CaptionSource] | Sequence[str | PathLike[str]],
    compare: CaptionSource | None,
) -> tuple[dict[str, CaptionSource], str | None]:
    """Return the sources by name, and the name of `compare`, which is a key if it is a system."""
    files = [systems] if isinstance(systems, str | PathLike) else systems
    compare_paths = [Path(compare)] if isinstance(compare, str | PathLike) else []
    sources: dict[str, CaptionSource]
    if systems and isinstance(systems, Mapping):
        sources, baseline = {str(name): source for name, source in systems.items()}, "baseline"
    elif files and all(isinstance(file, str | PathLike) for file in files):
        names = _name_files([*map(Path, files), *compare_paths])
        baseline = names.pop() if compare_paths else "baseline"
        _check_unique_names(names)
        sources = dict(zip(names, files, strict=True))
    else:
        raise UsageError("`systems` should be a list of files, or a mapping from names to outputs.")
    if compare is None or (isinstance(compare, str) and compare in sources):
        return sources, compare
    for name, source in sources.items():
        is_file = isinstance(source, str | PathLike)
        if is_file and Path(str(source)).resolve() in map(Path.resolve, compare_paths):
            return sources, name
    _check_unique_names([*sources, baseline])
    return sources, baseline


def _load_hypotheses(
    sources: list[CaptionSource],
    baseline: CaptionSource | None,
    references: CaptionSource,
    options: _Options,
) -> tuple[_TestSet, list[list[str]]]:
    """Return the test set, and the paired texts of each of `sources` and then of `baseline`."""
    all_turns, columns = options.turns == "all", [options.column] if options.column else []
    refs_column = options.refs_column
    refs_columns = [refs_column] if isinstance(refs_column, str) else refs_column
    systems = [load_source(s, "hypotheses", all_turns=all_turns, columns=columns) for s in sources]
    ground_truth = load_source(references, "references", all_turns=all_turns, columns=refs_columns)
    all_pairs = pair_systems(systems, ground_truth, subset=options.subset)
    pairs = all_pairs[0]
    if baseline is not None:
        loaded = load_source(baseline, "hypotheses", all_turns=all_turns, columns=columns)
        all_pairs.append(pair_baseline(loaded, ground_truth, pairs))
    protocol = options.protocol or _select_protocol(ground_truth)
    masks = _classify_audio_questions(pairs, systems[0].name) if options.audio_questions else {}
    texts = [[hypothesis.texts[0] for hypothesis, _ in pairs] for pairs in all_pairs]
    return _TestSet(pairs, protocol, masks), texts


def _create_suite(test_set: _TestSet, options: _Options) -> MetricSuite:
    frequencies = options.frequencies
    if frequencies is not None and not isinstance(frequencies, DocumentFrequencies):
        corpus = load_source(frequencies, "references", all_turns=options.turns == "all").entries
        frequencies = document_frequencies(prepare_references([entry.texts for entry in corpus]))
    reference_count = 1 if options.first_reference else None
    return MetricSuite(
        options.list_metric_names(),
        [reference.texts[:reference_count] for _, reference in test_set.pairs],
        test_set.protocol,
        frequencies,
        options.detector,
        str(options.fense_encoder or fense_original.ENCODER),
    )


def _score_all(
    systems: dict[str, _System], test_set: _TestSet, options: _Options
) -> dict[str, Scores]:
    suite, undefined = _create_suite(test_set, options), {}
    texts = [system.hypotheses for system in systems.values()]
    scorers = suite.create_scorers(texts)
    if "cider" in suite.names and not scorers[0].frequencies.is_informative:
        if options.metrics is not None:
            raise UsageError(_UNDEFINED_CIDER_MESSAGE)
        suite.names.remove("cider")
        undefined["cider"] = _UNDEFINED_CIDER_MESSAGE
    statistics = dict(zip(systems, suite.compute_statistics(texts, scorers), strict=True))
    signature, resamples = _format_signature(suite), {}
    if options.intervals or any(system.baseline is not None for system in systems.values()):
        resamples = {name: bootstrap.resample_scores(s) for name, s in statistics.items()}
        signature += f"|resamples:{bootstrap.RESAMPLE_COUNT}|seed:{bootstrap.SEED}"

    results = {}
    for name, system in systems.items():
        comparison, items = None, ItemList()
        if system.baseline is not None:
            comparison = bootstrap.compare_systems(resamples[name], resamples[system.baseline])
        if options.per_item:
            rows = zip(test_set.pairs, score_items(statistics[name]), strict=True)
            items += (ItemScores(id=reference.id, **values) for (_, reference), values in rows)
        subsets = {
            rule: _score_subset(statistics[name], mask, intervals=options.intervals)
            for rule, mask in test_set.subset_masks.items()
        }
        results[name] = Scores(
            **score_corpus(statistics[name]),
            count=len(test_set.pairs),
            signature=signature,
            undefined=undefined,
            items=items,
            intervals=bootstrap.compute_intervals(resamples[name]) if options.intervals else None,
            comparison=comparison,
            baseline=system.baseline or None,
            changed_count=system.changed_count,
            audio_questions=subsets or None,
        )
    return results


def _select_protocol(references: LoadedSource) -> str:
    """Return the protocol inferred from `references`, which is logged, or else "coco"."""
    reference_ids = (entry.id for entry in references.entries)
    if protocol := protocols.infer_protocol(reference_ids, Path(references.name).name):
        logging.getLogger("harken").warning(
            f"Scoring with protocol {protocol}, because {references.name} holds "
            f"{protocol.upper()}'s references. --protocol overrides it."
        )
    return protocol or "coco"


def _classify_audio_questions(pairs: EntryPairs, source_name: str) -> dict[str, list[bool]]:
    """Return a mask of the audio-related questions for each rule of HEAR's figure 7."""
    questions = [reference.question or hypothesis.question or "" for hypothesis, reference in pairs]
    if not all(questions):
        raise FormatError(
            f"{source_name} gives no question for {pairs[questions.index('')][1].id}, "
            "and --audio-questions needs one for each item."
        )
    from harken.gate import Gate  # Plain scoring must not load a model.

    audio_scores = Gate().compute_audio_scores(questions)
    return {
        "gate": [audio_score > _AUDIO_SCORE_THRESHOLD for audio_score in audio_scores],
        "keywords": [has_keyword(question) for question in questions],
    }


def _score_subset(
    statistics: list[MetricStatistics], mask: list[bool], *, intervals: bool
) -> Subset:
    if not any(mask):
        return Subset(count=0)
    selected = [metric._replace(rows=metric.rows[np.flatnonzero(mask)]) for metric in statistics]
    bounds = bootstrap.compute_intervals(bootstrap.resample_scores(selected)) if intervals else None
    return Subset(count=sum(mask), intervals=bounds, **score_corpus(selected))


def _format_signature(suite: MetricSuite) -> str:
    references, frequencies = suite.tokenized_references, suite.frequencies
    min_count, max_count = min(map(len, references)), max(map(len, references))
    counts = min_count if min_count == max_count else f"{min_count}-{max_count}"
    text = "\n".join(sorted("\t".join(sorted(texts)) for texts in references))
    corpus_id = "refs"
    if frequencies:
        checksum = zlib.crc32(frequencies.counts[0].tobytes())
        corpus_id = f"{frequencies.document_count}-{checksum:08x}"
    return (
        f"protocol:{suite.protocol}|tokeniser:{TOKENIZER_NAME}|items:{len(references)}"
        f"|refs:{counts}|data:{zlib.crc32(text.encode(errors='replace')):08x}|df:{corpus_id}"
        f"|version:{harken.__version__}"
    ) + "".join(f"|{metric}:{model_id}" for metric, model_id in suite.list_model_ids().items())
