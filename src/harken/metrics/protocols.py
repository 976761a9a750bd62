"""Each benchmark's preprocessing of hypotheses and references."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, islice

from harken.metrics.treebank import split_words, tokenize_captions

# Each predicate selects the words to remove from a hypothesis. References are never filtered.
PROTOCOLS: dict[str, Callable[[str], bool]] = {
    "coco": lambda word: False,
    # DSTC7's stop words are regular expressions, so its "." matches any single character.
    "dstc7": lambda word: len(word) == 1,
    "dstc8": lambda word: word in (",", "."),
}
# The SHA-256 of each official test set's 1,710 ids, `<video>_<turn>`, sorted and joined by "\n".
_TEST_SET_PROTOCOLS = {
    "9702356702caabaf57f64c1b91bd5b25f445939c946bda87e0a1e1cede006ee3": "dstc7",
    "9e7c52446990b57f28c1de30d3fa023cc931a8289e139313684ab3ee42cdf2f7": "dstc8",
}
_OFFICIAL_FILE_NAME = re.compile(r"set4(dstc[78])-avsd", re.IGNORECASE)


def infer_protocol(reference_ids: Iterable[str], file_name: str) -> str | None:
    """Return the protocol of the challenge that the references belong to, or None if unknown.

    A complete test set is identified by its ids, and any other split by its official file name.
    """
    joined_ids = "\n".join(sorted(reference_ids)).encode(errors="replace")
    if protocol := _TEST_SET_PROTOCOLS.get(hashlib.sha256(joined_ids).hexdigest()):
        return protocol
    match = _OFFICIAL_FILE_NAME.search(file_name)
    return match[1].lower() if match else None


def prepare_hypotheses(hypotheses: Sequence[str], protocol: str) -> list[str]:
    """Return the tokenised `hypotheses` without the stop words of `protocol`."""
    word_lists = (filterfalse(PROTOCOLS[protocol], split_words(text)) for text in hypotheses)
    return tokenize_captions([" ".join(words) for words in word_lists])


def prepare_references(references: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the tokenised references of each item."""
    tokenized = iter(tokenize_captions([text for texts in references for text in texts]))
    return [list(islice(tokenized, len(texts))) for texts in references]
