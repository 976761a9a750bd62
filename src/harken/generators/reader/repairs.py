"""Finding where a speaker corrects a word, as in "on Tuesday. Sorry, make that Wednesday"."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harken.generators.reader.retrieval import (
    MIN_CONTENT_WORD_WEIGHT,
    Retriever,
    extract_terms,
    split_words,
)

# The editing terms with which speakers mark a self-repair.
_EDITING_TERM = re.compile(
    r"\b(sorry(?=[,.])|(?<!\w )actually|(?:(?<=is )|(?<='s )|(?<=are ))actually|actually(?=,)"
    r"|no,? wait|wait(?=,)|oops|correction|or rather|i meant?(?! it)"
    r"|i mis(spoke|read)|i was wrong|i should (say|have said)|my (mistake|bad|apologies)"
    r"|(scratch|forget|ignore|make|correct) that|correct myself|your pardon|take (that|it) back"
    r"|on second thoughts?|(that|which)( was|'s| is) (a mistake|wrong|incorrect|not right))\b",
    re.IGNORECASE,
)
_ADDITION = re.compile(r"\b(also|as well|too[.!])", re.IGNORECASE)
_TOKEN = re.compile(r"\d+(?:[.,:]\d+)*(?:st|nd|rd|th)?|[^\W\d_]+")
# Heuristics.
_MIN_WORD_SIMILARITY = 0.6
_NAME_BONUS = 0.25  # Two names are interchangeable, although their embeddings differ.
_CONTEXT_BONUS = 0.1  # For each adjacent word that the two positions share.
_MAX_UNLINKED_DISTANCE = 1  # In sentences. A more distant one must share a content word.
_MAX_REPAIR_TOKENS = 12
_MIN_REPAIRED_WORD_WEIGHT = 0.2  # Low enough for "red" and "north".


@dataclass(frozen=True)
class Repair:
    """The text at `repair_index` replaces `old_word` with `new_word` in those at `indices`."""

    indices: tuple[int, ...]
    repair_index: int
    old_word: str
    new_word: str


def find_repairs(texts: Sequence[str], retriever: Retriever) -> list[Repair]:
    """Return the self-repairs in `texts`, a passage's sentences in order.

    A repair is a new word after an editing term that can stand for an earlier word.
    """
    repairs = {}
    for index, text in enumerate(texts):
        if term := _EDITING_TERM.search(text):
            earlier = [*texts[:index], text[: term.start()]]
            repair_index, repair_text = index, text[term.end() :]
            if index + 1 < len(texts) and not any(_list_tokens(repair_text, retriever)):
                repair_index, repair_text = index + 1, texts[index + 1]  # As in "No, wait. Six."
            if repair := _find_repair(earlier, repair_index, repair_text, retriever):
                repairs[repair_index] = repair
    return list(repairs.values())


def apply_repairs(texts: Sequence[str], repairs: Sequence[Repair]) -> list[str]:
    """Return `texts` with the corrected words replaced. The result is for a model, not to quote."""
    repaired = list(texts)
    for repair in repairs:
        pattern = re.compile(rf"(?<!\w){re.escape(repair.old_word)}(?!\w)")
        for index in repair.indices:
            repaired[index] = pattern.sub(repair.new_word, repaired[index], count=1)
    return repaired


def _find_repair(
    earlier: Sequence[str], repair_index: int, repair_text: str, retriever: Retriever
) -> Repair | None:
    if _ADDITION.search(repair_text):
        return None
    context_terms = _extract_content_terms(f"{earlier[-1]} {repair_text}", retriever)
    indices = [
        index
        for index, text in enumerate(earlier)
        if len(earlier) - 1 - index <= _MAX_UNLINKED_DISTANCE or context_terms & extract_terms(text)
    ]
    old_tokens = [token for index in indices for token in _list_tokens(earlier[index], retriever)]
    known_words = {word.casefold() for word, _ in old_tokens}
    new_tokens = [
        token
        for token in _list_tokens(repair_text, retriever, _MAX_REPAIR_TOKENS)
        if token[0].casefold() not in known_words
    ]
    # Reversed, so that the most recent word wins a tie.
    pairs = [
        (_compute_similarity(old, new, retriever) + _CONTEXT_BONUS * len(near & other), old, new)
        for new, near in new_tokens
        for old, other in reversed(old_tokens)
    ]
    score, old_word, new_word = max(pairs, key=lambda pair: pair[0], default=(0, "", ""))
    if score < _MIN_WORD_SIMILARITY:
        return None
    changed = tuple(index for index in indices if old_word in _TOKEN.findall(earlier[index]))
    return Repair(changed, repair_index, old_word, new_word)


def _extract_content_terms(text: str, retriever: Retriever) -> set[str]:
    weights = retriever.compute_term_weights(_EDITING_TERM.sub("", text))
    return {term for term, weight in weights.items() if weight >= MIN_CONTENT_WORD_WEIGHT}


def _list_tokens(
    text: str, retriever: Retriever, max_count: int | None = None
) -> Iterator[tuple[str, set[str]]]:
    """Yield each number, name and content word, with markers of its adjacent words."""
    words = ["", *_TOKEN.findall(_EDITING_TERM.sub("", text))[:max_count], ""]
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        weight = retriever.compute_word_weight(split_words(word)[0])
        is_name = word.istitle() and len(word) > 1 and bool(before or weight)
        if _is_number(word) or is_name or weight >= _MIN_REPAIRED_WORD_WEIGHT:
            yield word, {f"<{before}".casefold(), f">{after}".casefold()} - {"<", ">"}


def _is_number(word: str) -> bool:
    return all(map(str.isdecimal, extract_terms(word)))


def _compute_similarity(old_word: str, new_word: str, retriever: Retriever) -> float:
    """Return how well `new_word` can stand for `old_word`, about 0 to 1."""
    if extract_terms(old_word) == extract_terms(new_word):
        return 0
    if _is_number(old_word) or _is_number(new_word):
        return _is_number(old_word) and _is_number(new_word)
    similarity = float(retriever.compute_similarities(old_word, [new_word])[0])
    return similarity + _NAME_BONUS * (old_word.istitle() and new_word.istitle())
