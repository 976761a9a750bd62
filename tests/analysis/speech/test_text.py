"""Options, languages, scripts and segments, none of which needs a model."""

from collections import Counter

import numpy as np
import pytest

from harken.analysis.speech.languages import select_languages
from harken.analysis.speech.options import SpeechOptions
from harken.analysis.speech.scripts import unify_scripts
from harken.analysis.speech.segments import TimedText, build_segments
from harken.errors import UsageError
from harken.records import INDISTINCT_SPEECH, Speech, Word

CODES = ["en", "de", "hi", "ur"]


@pytest.mark.parametrize("text", ["de", "DE", " de-AT", "de_DE.UTF-8", "German"])
def test_language_is_accepted_as_people_type_it(text):
    options = SpeechOptions().override(language=text)
    assert options.language == "de" and options.override(language="auto").language is None


@pytest.mark.parametrize(
    "keywords",
    [{"language": "xx"}, {"language": ""}, {"hotwords": "a" * 401}, {"speech_model": " "}],
)
def test_invalid_option_is_refused(keywords):
    with pytest.raises(UsageError):
        SpeechOptions().override(**keywords)


@pytest.mark.parametrize(
    ("probabilities", "frame_counts", "file_counts", "expected"),
    [
        ([[95, 3, 1, 1], [3, 95, 1, 1]], [100, 100], {}, ["en", "de"]),
        ([[95, 3, 1, 1], [18, 80, 1, 1], [95, 3, 1, 1]], [100, 20, 100], {}, ["en"] * 3),
        ([[18, 80, 1, 1]], [30], {"en": 900}, ["en"]),
        ([[0.2, 99, 0.4, 0.4]], [300], {"en": 900}, ["de"]),
        ([[1, 1, 28, 70]], [300], {}, ["hi"]),
        ([[1, 1, 1, 97]], [300], {}, ["ur"]),
        ([[1, 1, 1, 97]], [300], {"hi": 50}, ["hi"]),
    ],
)
def test_language_selection(probabilities, frame_counts, file_counts, expected):
    rows = np.log(np.divide(probabilities, 100))
    assert select_languages(rows, frame_counts, CODES, Counter(file_counts)) == expected


@pytest.mark.parametrize(
    ("language", "texts", "expected"),
    [
        ("zh", ["电视 技术 市场", "電視"], ["电视 技术 市场", "电视"]),
        ("zh", ["電視 技術 市場", "头 发"], ["電視 技術 市場", "頭 發"]),
        ("sr", ["Dobar dan", "Љубав је"], ["Dobar dan", "Ljubav je"]),  # noqa: RUF001
        ("sr", ["Добар дан"], ["Добар дан"]),
        ("ja", ["電視", "学校"], ["電視", "学校"]),
    ],
)
def test_file_has_one_script(language, texts, expected):
    segments = [
        Speech(0, 1, text, words=[Word(0, 1, part) for part in text.split()], language=language)
        for text in texts
    ]
    unified = unify_scripts(segments)
    assert [segment.text for segment in unified] == expected
    assert [" ".join(word.text for word in segment.words) for segment in unified] == expected


def test_segments_end_at_sentences_pauses_and_indistinct_speech():
    texts = ["Ask", "Mrs.", "Hurstwood", "at", "9", "a.m.", "today.", "Why?", "Because"]
    words = [TimedText(i / 2, i / 2 + 0.4, f" {text}", "en") for i, text in enumerate(texts)]
    words += [TimedText(9, 10, " later", "en"), TimedText(10, 11, INDISTINCT_SPEECH, None)]
    segments = build_segments(reversed(words))
    expected = [
        "Ask Mrs. Hurstwood at 9 a.m. today.",
        "Why?",
        "Because",
        "later",
        INDISTINCT_SPEECH,
    ]
    assert [segment.text for segment in segments] == expected
    assert segments[1].words == [Word(3.5, 3.9, "Why?")] and segments[-1].words == []


def test_long_sentence_is_split_without_losing_words():
    segments = build_segments(TimedText(i, i + 0.9, f" w{i}", "en") for i in range(60))
    assert max(segment.end - segment.start for segment in segments) <= 12
    assert [word.text for s in segments for word in s.words] == [f"w{i}" for i in range(60)]
