"""The last check of every generator's answer: each quotation must be in its evidence."""

import re
from dataclasses import replace

from harken.generators.answer import GeneratedAnswer
from harken.generators.structured.phrases import CANNOT_TELL

_QUOTATION = re.compile(r'"([^"]*)"')
# A sentence ends at punctuation before a space, or at the end of a quotation that ends with it.
_SENTENCE = re.compile(r'(?:"[^"]*"|.)+?(?:(?<=[.!?])|(?<=[.!?]"))(?=\s)|.+', re.DOTALL)


def find_quotations(text: str) -> list[str]:
    """Return the passages of `text` between double quotation marks."""
    return _QUOTATION.findall(text)


def split_sentences(text: str) -> list[str]:
    """Return the sentences of `text`, without splitting a quotation."""
    return [sentence for match in _SENTENCE.findall(text) if (sentence := match.strip())]


def verify_answer(answer: GeneratedAnswer) -> GeneratedAnswer:
    """Return `answer` without the sentences that quote words which its evidence lacks.

    If that removes the first sentence, which the others support, return an abstention.
    """
    texts = [*(item.text for item in answer.speech), *(item.text for item in answer.ocr_text)]
    source, sentences = _normalize_text(" ".join(texts)), split_sentences(answer.text)
    verified = [
        sentence
        for sentence in sentences
        if all(_normalize_text(quotation) in source for quotation in find_quotations(sentence))
    ]
    if verified[:1] == sentences[:1]:
        return replace(answer, text=" ".join(verified))
    text = f"{CANNOT_TELL}: I could not confirm those words in the recording."
    return GeneratedAnswer(text, cannot_tell=True, frames=answer.frames)


def _normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
