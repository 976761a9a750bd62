"""Validation and normalisation of users' text before it reaches a model."""

import re
import unicodedata

from harken.errors import UsageError

MAX_QUESTION_CHARACTERS = 20_000
MAX_TURN_BYTES = 800
"""Per question or answer in a prompt. At one token per byte, four turns fit the context window."""
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s+|\n\s*\n")


def validate_text(text: str, kind: str = "question", example: str = "What do you hear?") -> str:
    """Return `text` without surrogates. Raise `UsageError` unless it is a usable `kind`."""
    if not isinstance(text, str):
        raise UsageError(f'The {kind} is {text!r:.40}, where text such as "{example}" should be.')
    if not has_words(text):
        raise UsageError(f'The {kind} is empty of words. Try something such as "{example}".')
    if len(text) > MAX_QUESTION_CHARACTERS:
        raise UsageError(f"The {kind} is over the limit of {MAX_QUESTION_CHARACTERS} characters.")
    return replace_surrogates(text)


def has_words(text: str) -> bool:
    """Return whether `text` has a letter or a digit."""
    return any(map(str.isalnum, text))


def replace_surrogates(text: str) -> str:
    """Return `text` without the lone surrogates that terminals emit and tokenizers reject."""
    return text.encode(errors="replace").decode()


def normalize_question(question: str) -> str:
    """Return `question` in the training format: short, printable, NFKC, and not all upper case."""
    text = unicodedata.normalize("NFKC", question).replace("\u2019", "'")
    text = "".join(char for char in text if char.isspace() or char.isprintable())
    text = " ".join(truncate_question(text, MAX_TURN_BYTES).split())
    return text.capitalize() if text.isupper() else text


def truncate_question(text: str, max_bytes: int) -> str:
    """Return `text` or, if too long, its interrogative sentences, or else its first and last."""
    if len(text.encode()) <= max_bytes:
        return text
    first, *rest = sentences = _SENTENCE_BOUNDARY.split(text.strip())
    questions = [sentence for sentence in sentences if sentence.endswith("?")]
    shortened = " ".join(dict.fromkeys(questions or [first, *rest[-1:]]))
    return shortened.encode()[-max_bytes:].decode(errors="ignore")
