import gc

import av
import pytest
from PIL import Image, ImageDraw

from harken.analysis.spans import Span
from harken.generators.answer import AnswerForm
from harken.generators.visual import VisualAnswerer, verification
from harken.generators.visual.frame_selection import select_frame_times
from harken.generators.visual.words import Word, format_sentence


@pytest.fixture(scope="module")
def answerer(assistant):
    return VisualAnswerer(lambda: assistant.models.generator)


@pytest.fixture(scope="module")
def recording(assistant, example):
    return assistant.open_recording(example)


def split_words(text, **alternatives):
    return [Word(word, alternatives.get(word, {word: 1.0})) for word in text.split()]


@pytest.mark.parametrize(
    ("question", "form", "expected"),
    [
        ("what colour is the house", AnswerForm.OPEN, "red"),
        ("is there a house", AnswerForm.YES_NO, "Yes"),
        ("can you see an elephant", AnswerForm.YES_NO, "No"),
        ("how many houses are there", AnswerForm.COUNT, "one"),
        ("describe it", AnswerForm.SUMMARY, "house"),
    ],
)
def test_visible_fact_is_answered(answerer, recording, question, form, expected):
    answer = answerer.answer_question(question, form, recording)
    assert expected in answer.text and not answer.cannot_tell and answer.frames


@pytest.mark.parametrize("question", ["who owns this house", "how much did the house sell for?"])
def test_invisible_fact_is_refused_without_language_model(recording, question):
    answer = VisualAnswerer(pytest.fail).answer_question(question, AnswerForm.OPEN, recording)
    assert answer.cannot_tell and answer.text.startswith("I can't tell")


def test_black_screen_is_not_described(assistant, answerer, write_media_file):
    recording = assistant.open_recording(write_media_file("black.mp4", times=[0]))
    answer = answerer.answer_question("describe it", AnswerForm.SUMMARY, recording)
    assert answer.cannot_tell and "black screen" in answer.text


def test_prefix_cache_is_shared_by_questions_and_freed_with_recording(assistant, example):
    answerer = VisualAnswerer(lambda: assistant.models.generator)
    recording = assistant.open_recording(example)
    for question in ("is there a house", "is there a door"):
        answerer.answer_question(question, AnswerForm.YES_NO, recording)
    assert len(answerer.prefix_caches) == 1
    del recording
    gc.collect()
    assert not answerer.prefix_caches


def test_frames_of_long_file_are_selected_by_question(assistant, example, tmp_path):
    house = assistant.open_recording(example).media.frames([1])[0].image.resize((224, 224))
    circle = Image.new("RGB", house.size, "white")
    ImageDraw.Draw(circle).circle((112, 112), 70, "blue")
    with av.open(path := tmp_path / "long.mp4", "w") as output:
        stream = output.add_stream("libx264", 1, width=224, height=224)
        for second in range(70):
            image = house if second in (44, 45) else circle
            output.mux(stream.encode(av.VideoFrame.from_image(image)))
        output.mux(stream.encode(None))
    recording, question = assistant.open_recording(path), "What colour is the house?"
    assert recording.rank_frames(question)[0][0] in (44, 45)
    assert recording.rank_frames("a blue circle")[0][0] not in (44, 45)
    assert {44, 45} & set(select_frame_times(recording, (), question))
    assert select_frame_times(recording, [Span(10, 12)], question) == (11,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The dog's name is Max.", None),
        ("Paris.", None),
        ("Fireworks.", "Fireworks."),
        ("It costs 25 dollars.", None),
        ("The cat is ten years old.", None),
        ("A woman lifts a barbell with a weight of 100 kg.", "A woman lifts a barbell."),
        ('A man is eating, with the text "good food" above him.', "A man is eating."),
        ('The sign says "gate 47 closed".', 'The sign says "gate 47 closed".'),
        ("The sign shows gate 4.", None),
        ("He holds some food, likely a sandwich.", "He holds some food."),
        ("He holds food, likely a pie, and eats it.", "He holds food and eats it."),
        ("I see Rex in front of a TV.", "I see Rex in front of a TV."),
    ],
)
def test_literal_needs_a_source(assistant, text, expected):
    encode_text = assistant.models.generator.prompt_encoder.encode_text
    words = verification.remove_unsupported_clauses(
        split_words(text), "Where is Rex?", lambda: "GATE 47 CLOSED", encode_text
    )
    assert (format_sentence(words) if words else None) == expected


def test_uncertain_colour_and_gender_are_removed():
    words = split_words(
        "A man in a red hat holds a white umbrella.",
        man={"man": 0.4, "woman": 0.3},
        red={"red": 0.4, "large": 0.5},
        white={"white": 0.4, "black": 0.3},
    )
    text = format_sentence(verification.remove_uncertain_attributes(words))
    assert text == "A person in a red hat holds an umbrella."


def test_clause_with_improbable_word_is_removed():
    words = split_words("A train is passing, while a person waves.", person={"person": 0.1})
    assert format_sentence(verification.remove_uncertain_clauses(words)) == "A train is passing."


def test_description_loses_clause_that_siglip_rejects(recording):
    embeddings = recording.analysis.embed_frames((1.0,))[1]
    encoder = recording.analysis.analysers.siglip_text_encoder.model
    words = verification.remove_mismatched_clauses(
        split_words("A drawing of a red house, while two women ride horses."),
        lambda texts: encoder.embed_texts(texts) @ embeddings[0],
    )
    assert format_sentence(words) == "A drawing of a red house."
