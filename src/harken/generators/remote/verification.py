"""Checks of a remote model's reply against the evidence that it was given.

A reply from text is checked by its words. That rejects what the evidence never mentions, but not a
wrong relation between things that it does mention. A reply from frames is checked by SmolVLM2.
"""

import re
from collections.abc import Callable, Sequence

from harken.generators.reader.retrieval import extract_terms
from harken.generators.visual.verification import remove_unsupported_clauses
from harken.generators.visual.words import Word, format_sentence

_MIN_CLAIM_PROBABILITY = 0.5  # Yes must be likelier than No.
# Function words, and the words with which a reply reports its evidence.
_NEUTRAL_TERMS = extract_terms(
    "a an the this that these those it its he him his she her they them their i me my we us our "
    "you your someone somebody person there here who whom whose what which where when why how "
    "am is are was were be been being s re ve ll d m do does did has have had having will would "
    "can could should and or but also as so because then while if than both with to of in on at "
    "by for from about into around yes no not never t don doesn didn isn aren wasn weren "
    "say says said tell told mention state explain describe discuss talk speak speaker ask "
    "according hear heard sound audio see show shown read written screen text video clip "
    "recording transcript evidence"
)
_NEGATION = re.compile(r"\b(?:not|no|never|nobody|nothing|cannot)\b|n't\b", re.IGNORECASE)
_VERDICT = re.compile(r"\A(yes|no)\b\s*(?:[,.!:;]|$)", re.IGNORECASE)
_REFERENCE = re.compile(r"\b\d+:\d\d(?::\d\d)?\b|\bSpeaker \d+\b", re.IGNORECASE)
_QUOTATION = re.compile(r'"([^"]*)"')
_SENTENCE_BOUNDARY = re.compile(r'(?:(?<=[.!?])|(?<=[.!?]"))\s+(?=(?:[^"]*"[^"]*")*[^"]*$)')
_AUDIO_CLAIM = re.compile(r"\b(?:hear[ds]?|sounds?|audio|audible|noises?|loudly)\b", re.IGNORECASE)


def split_reply(reply: str, *, is_truncated: bool) -> list[str]:
    """Return the complete sentences of `reply`, with straight quotation marks and no Markdown."""
    text = reply.translate(str.maketrans("\u201c\u201d\u2019", '""\'', "*`#"))
    text = " ".join("".join(filter(str.isprintable, word)) for word in text.split())
    sentences = list(filter(has_terms, _SENTENCE_BOUNDARY.split(text)))
    return list(dict.fromkeys(sentences[:-1] if is_truncated else sentences))


def has_terms(text: str) -> bool:
    """Return whether `text` has a word or a number."""
    return bool(extract_terms(text))


def parse_verdict(text: str) -> bool | None:
    """Return whether `text` opens with Yes, or None if it opens with neither Yes nor No."""
    return match[1].lower() == "yes" if (match := _VERDICT.match(text)) else None


def extract_content_terms(text: str) -> frozenset[str]:
    """Return the stems in `text` that need evidence, without times and speakers' numbers."""
    return extract_terms(_REFERENCE.sub(" ", text)) - _NEUTRAL_TERMS


def is_supported(sentence: str, evidence: str, question: str) -> bool:
    """Return whether `evidence` or `question` has each time, quotation and term of `sentence`.

    A negation needs one in `evidence`, unless it follows the verdict No.
    """
    is_negated = _NEGATION.search(sentence) and parse_verdict(sentence) is not False
    references = {match.lower() for match in _REFERENCE.findall(evidence)}
    return (
        (not is_negated or bool(_NEGATION.search(evidence)))
        and all(match.lower() in references for match in _REFERENCE.findall(sentence))
        and extract_content_terms(sentence) <= extract_content_terms(f"{evidence} {question}")
    )


def find_support(reply: str, texts: Sequence[str]) -> list[int] | None:
    """Return ascending indices of few `texts` that have the quotations and terms of `reply`.

    Return None if `texts` lack a quotation.
    """
    indices: set[int] = set()
    normalized = ["".join(filter(str.isalnum, text.casefold())) for text in texts]
    owners = [index for index, text in enumerate(normalized) for _ in text]
    for quotation in _QUOTATION.findall(reply):
        characters = "".join(filter(str.isalnum, quotation.casefold()))
        if (start := "".join(normalized).find(characters)) < 0:
            return None
        indices.update(owners[start : start + len(characters)])
    terms = list(map(extract_content_terms, texts))
    remaining = extract_content_terms(reply).difference(*(terms[index] for index in indices))
    while overlap := max((remaining & item for item in terms), key=len, default=None):
        indices.add(next(index for index, item in enumerate(terms) if overlap <= item))
        remaining -= overlap
    return sorted(indices)


def verify_visual_sentence(
    sentence: str,
    known_text: str,
    read_screen_text: Callable[[], str],
    encode_text: Callable[[str], Sequence[int]],
) -> str | None:
    """Return what `remove_unsupported_clauses` keeps of `sentence`, or None if it keeps nothing.

    A claim about sound is removed, because the model was given only frames.
    """
    if _AUDIO_CLAIM.search(sentence):
        return None
    words = [Word(text, {}) for text in sentence.split()]
    words = remove_unsupported_clauses(words, known_text, read_screen_text, encode_text)
    return format_sentence(words) if words else None


def is_claim_visible(
    sentence: str, question: str, compute_yes_probability: Callable[[str], float]
) -> bool:
    """Return whether the local model confirms what `sentence`, a reply to `question`, asserts.

    A Yes asserts `question`. A negated sentence is accepted, because it invents nothing.
    """
    checks = [question] if parse_verdict(sentence) else []
    if not _NEGATION.search(sentence) and extract_content_terms(sentence):
        checks.append(f'Is this statement true? "{_VERDICT.sub("", sentence).strip(" .")}"')
    return all(compute_yes_probability(check) >= _MIN_CLAIM_PROBABILITY for check in checks)
