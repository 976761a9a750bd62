"""An accuracy floor on model-labelled questions in ordinary words, with the default models."""

import re

import pytest
from PIL import Image, ImageDraw

import harken
from harken.analysis.recording import Recording
from harken.cli.console import format_evidence
from harken.records import Speech

MIN_RIGHT_FRACTION, MAX_WRONG_FRACTION = 0.85, 0.1
VOICEMAIL = [
    "Hi, this is Dana from the Hillside garage.",
    "Your van will be ready on Wednesday.",
    "Sorry, I mean Thursday.",
    "We replaced the clutch, and the bill comes to 640 pounds.",
    "We don't take cheques, so please bring a card.",
]
# A question, and a pattern for its answer. None means that it is unanswerable.
QUESTIONS = {
    "kitchen": [
        ("how long's this video", "12 seconds"),
        ("is it in portrait?", "landscape"),
        ("what language is that", "English"),
        ("wher did he put the keys", "kitchen table"),
        ("any dogs barking in this?", "^No"),
        ("what time does the alarm start", "0:06"),
        ("what comes first, the alarm or the talking", "speaking first"),
        ("is that an alarm or a dog barking?", "alarm.*not a dog"),
        ("what color is the house", "red"),
        ("describe this for me", "house.*alarm.*kitchen table"),
        ("what's the man's name?", None),
        ("how much did the house cost", None),
    ],
    "slide": [
        ("what's on the slide? read it", "Quarterly Report"),
        ("whats the revenue on the slide", "4,200"),
        ("is there any text in this", "^Yes"),
        ("who wrote this report", None),
    ],
    "voicemail": [
        ("when can i collect the van", '^[^"]*Thursday'),
        ("how much do i have to pay", '^[^"]*640'),
        ("can I pay with a cheque", "^No"),
        ("what did they replace?", '^[^"]*clutch'),
        ("what's their phone number", None),
    ],
}


@pytest.fixture
def slide(tmp_path):
    image = Image.new("RGB", (640, 360), "white")
    for row, text in enumerate(["Quarterly Report", "Revenue: $4,200"]):
        ImageDraw.Draw(image).text((40, 60 + 120 * row), text, "black", font_size=44)
    image.save(path := tmp_path / "slide.png")
    return path


def grade_answer(answer, pattern):
    if answer.cannot_tell:
        return "abstained" if pattern else "right"
    return "right" if pattern and re.search(pattern, answer.answer, re.IGNORECASE) else "wrong"


def test_accuracy_floor(example, example_sound, slide, write_media_file):
    assistant = harken.Harken()
    paths = example, slide, write_media_file("voicemail.m4a", {0: example_sound})
    recordings = dict(zip(QUESTIONS, map(assistant.open_recording, paths), strict=True))
    segments = [Speech(2 * index, 2 * index + 2, text) for index, text in enumerate(VOICEMAIL)]
    recordings["voicemail"].transcribe = lambda: (segments, "en")
    results = [
        (grade_answer(answer, pattern), question, answer.answer)
        for name, rows in QUESTIONS.items()
        for question, pattern in rows
        for answer in [assistant.start_conversation(recordings[name]).ask(question)]
    ]
    verdicts = [verdict for verdict, *_ in results]
    misses = [result for result in results if result[0] != "right"]
    print(*misses, sep="\n")
    assert verdicts.count("right") >= MIN_RIGHT_FRACTION * len(verdicts), misses
    assert verdicts.count("wrong") <= MAX_WRONG_FRACTION * len(verdicts), misses


def test_on_screen_text_is_evidence(assistant, slide):
    answer = assistant.ask(slide, "What does the slide say?")
    assert answer.ocr_text[0] == harken.OcrText(0, "Quarterly Report")
    assert '  0:00  on screen: "Quarterly Report"\n' in format_evidence(answer)


def test_unintelligible_speech_is_not_denied(assistant, example, monkeypatch):
    monkeypatch.setattr(Recording, "transcribe", lambda _: ([], None))
    answer = assistant.ask(example, "What does the child say?")
    assert answer.cannot_tell and "someone is speaking" in answer.answer and answer.sounds
