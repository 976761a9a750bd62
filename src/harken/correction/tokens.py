"""Caption tokenisation, and the closed word classes that correction uses."""

import re
from collections.abc import Iterable

type Tokens = tuple[str, ...]

WORD_PATTERN = re.compile(r"\w[\w\u0300-\u036f]*(?:['\u2019-]\w[\w\u0300-\u036f]*)*")
PAUSE = ","  # The prefix of a token after a comma, semicolon or colon: `a dog barks ,a man speaks`.
_TOKEN_PATTERN = re.compile(rf"([,;:]\s*)?({WORD_PATTERN.pattern})")


def parse_words(words: str) -> frozenset[str]:
    """Return the set of the space-separated `words`."""
    return frozenset(words.split())


DETERMINERS = parse_words("a an the some another several its their his her")
AUXILIARIES = parse_words("is are was were being")
CONJUNCTIONS = parse_words("and as while then followed before after when but which that or")
PREPOSITIONS = parse_words(
    "in on at into onto to from with by over through against across along around down up off out "
    "for near past inside outside under behind during"
)
SEQUENCE_MARKERS = parse_words("then followed before after again afterwards")
# The words that a paraphrased repetition may add or omit.
FUNCTION_WORDS = DETERMINERS | AUXILIARIES | CONJUNCTIONS
FUNCTION_WORDS |= parse_words("of in on at to with by it they he she")
PERSON_NOUNS = parse_words("man woman person child men women people")
ADJECTIVES = parse_words("large small young loud soft brief short distant light adult")
# An incomplete ending stops at one of these words, or at a repeated word.
DANGLING_WORDS = FUNCTION_WORDS | PERSON_NOUNS | ADJECTIVES
DANGLING_WORDS |= parse_words("from into through for against over")
# Words that are doubled intentionally: "very very loud", "over and over", "beep beep".
REDUPLICATED_WORDS = parse_words(
    "very really so no yes ha ho bye la over again on round around more less louder quieter softer "
    "faster slower quicker closer nearer further farther higher lower deeper stronger harder "
    "beep tick tock ding dong coo choo woof oink knock drip boom bang tap pop cheep"
)


def tokenize_caption(text: str) -> Tokens:
    """Return one lower-case token for each match of WORD_PATTERN."""
    matches = _TOKEN_PATTERN.findall(text)
    return tuple([PAUSE + word.lower() if pause else word.lower() for pause, word in matches])


def strip_pauses(tokens: Iterable[str]) -> Tokens:
    """Return `tokens` without their PAUSE prefixes."""
    return tuple([token.lstrip(PAUSE) for token in tokens])


def join_tokens(tokens: Iterable[str]) -> str:
    """Return `tokens` as text, with a comma for each PAUSE."""
    return " ".join(tokens).replace(f" {PAUSE}", f"{PAUSE} ")
