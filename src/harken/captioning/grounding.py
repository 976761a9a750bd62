"""Parsing the sound labels that a caption claims, and verifying them against detected scores.

`sound_words.tsv` gives each label a template clause, and the words that name it in any inflection.
`a+b` requires both words in one clause, and `a/b` either. `?a` is weak: it applies only if the
clause names no other source, since wind may howl too. A word under several labels may mean any.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from pathlib import Path

from harken.analysis.sound.labels import get_ancestors, get_label, read_tsv_rows
from harken.analysis.sound.soundtrack import (
    CONFIDENT_SCORE_THRESHOLD,
    GUESS_SCORE_THRESHOLD,
    LIKELY_SCORE_THRESHOLD,
)
from harken.stemming import stem_word

UNCLEAR_CAPTION = "an unclear sound"
_MIN_UNHEDGED_SCORE = 0.25  # Of the top label; chosen on composed validation scenes.
_TABLE_PATH = Path(__file__).with_name("sound_words.tsv")
_PHASE_SEPARATOR = re.compile(
    r"\b(?:followed (?:by|with)|then|before|after which|afterwards?|ending with)\b"
)
_CLAUSE_SEPARATOR = re.compile(r",|\b(?:and|as|while|along with|with|alongside|accompanied by)\b")
_FAINT_PATTERN = re.compile(r"\b(?:distan|background|faint|quiet|soft|far\b)")
# Words that claim nothing when splitting leaves them as a clause.
_FILLER_PATTERN = re.compile(
    r"\b(?:is|are|which|that|finally|again|stops?|well|close[sd]|closing|decelerates)\b"
)
# AudioCaps' annotators often use these for any voice, and no label can confirm them.
_UNVERIFIABLE_PATTERN = re.compile(r"\b(?:a speech|speeches|foreign|language|radio|television)\b")


@dataclass(frozen=True)
class Claim:
    """An assertion that any of `labels` is audible. They are empty for an unrecognised clause."""

    labels: tuple[str, ...]
    is_faint: bool


@dataclass(frozen=True)
class _WordRule:
    stems: frozenset[str]
    is_weak: bool


def select_supported_caption(
    candidates: Iterable[str], scores: Mapping[str, float], rare_labels: Collection[str]
) -> str:
    """Return the first candidate that `scores` support, else a template clause or a hedge.

    The decoder generates frequent phrases regardless of its input. `rare_labels` need higher
    scores, because a moderate one is usually a false positive unless it is the highest.
    """

    def get_rank(name: str) -> tuple[float, int]:
        # An ancestor inherits its descendant's score, and the descendant is more informative.
        return scores[name], len(get_ancestors(name))

    top_label = max(scores, key=get_rank)
    thresholds = dict.fromkeys(rare_labels, CONFIDENT_SCORE_THRESHOLD)
    if top_label in rare_labels:
        thresholds[top_label] = LIKELY_SCORE_THRESHOLD
    detected = [n for n in scores if scores[n] >= thresholds.get(n, GUESS_SCORE_THRESHOLD)]
    top_detected = max(detected, key=get_rank, default=None)
    if top_detected is None or scores[top_detected] < _MIN_UNHEDGED_SCORE:
        has_guess = scores[top_label] >= GUESS_SCORE_THRESHOLD
        return UNCLEAR_CAPTION + f", possibly {get_label(top_label).phrase}" * has_guess
    supported = (caption for caption in candidates if _is_supported(caption, set(detected)))
    return next(supported, load_template_clauses()[top_detected])


def parse_phases(caption: str) -> list[list[Claim]]:
    """Return the claims of each phase, where phases are separated by words such as "then"."""
    phases = []
    for phase in _PHASE_SEPARATOR.split(caption.lower()):
        parts = _CLAUSE_SEPARATOR.split(phase)
        clauses = (part.strip() for part in parts if _FILLER_PATTERN.sub("", part).strip())
        phases.append([claim for clause in clauses for claim in _parse_clause(clause)])
    return list(filter(None, phases))


def parse_claims(caption: str) -> list[Claim]:
    """Return all claims of `caption` in order."""
    return [claim for phase in parse_phases(caption) for claim in phase]


@cache
def load_template_clauses() -> dict[str, str]:
    """Return a clause that claims each label, by label name."""
    return {name: clause for name, clause, _ in read_tsv_rows(_TABLE_PATH)}


def _is_supported(caption: str, detected_labels: set[str]) -> bool:
    claims = [claim for claim in parse_claims(caption) if claim.labels]
    is_detected = all(detected_labels.intersection(claim.labels) for claim in claims)
    return bool(claims) and is_detected and not _UNVERIFIABLE_PATTERN.search(caption)


@lru_cache(maxsize=1 << 16)
def _parse_clause(clause: str) -> tuple[Claim, ...]:
    stems, rules = _extract_stems(clause), _load_rules()
    matched: list[_WordRule] = []
    for rule in rules:
        if rule.stems <= stems and not any(rule.stems < longer.stems for longer in matched):
            matched.append(rule)
    sources = {name for rule in matched if not rule.is_weak for name in rules[rule]}
    label_groups = {
        tuple(name for name in rules[rule] if not rule.is_weak or sources <= get_ancestors(name))
        for rule in matched
    } - {()}
    implied = {name for group in label_groups if not group[1:] for name in get_ancestors(group[0])}
    specific = sorted(group for group in label_groups if implied.isdisjoint(group))
    return tuple(Claim(group, bool(_FAINT_PATTERN.search(clause))) for group in specific or [()])


@cache
def _load_rules() -> dict[_WordRule, tuple[str, ...]]:
    """Return each rule's labels, in descending order of the rule's stem count."""
    labels: dict[_WordRule, dict[str, None]] = defaultdict(dict)
    for name, _, cell in read_tsv_rows(_TABLE_PATH):
        for entry in cell.split():
            for words in product(*(part.split("/") for part in entry.split("+"))):
                rule = _WordRule(_extract_stems(" ".join(words)), entry.startswith("?"))
                labels[rule][name] = None
    return {rule: tuple(labels[rule]) for rule in sorted(labels, key=lambda r: -len(r.stems))}


def _extract_stems(text: str) -> frozenset[str]:
    return frozenset(map(stem_word, re.findall("[a-z]+", text)))
