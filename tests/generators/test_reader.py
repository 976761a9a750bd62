import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.environment import ONNX_DEVICE
from harken.generators.answer import AnswerForm
from harken.generators.reader import MIN_RELEVANCE, TranscriptReader
from harken.generators.reader.comprehension import Passage, PassageReader
from harken.generators.reader.quotation import build_answer
from harken.generators.reader.repairs import apply_repairs, find_repairs
from harken.generators.reader.retrieval import MAX_PASSAGE_WORDS, Retriever, select_passage
from harken.generators.reader.sentences import MAX_SENTENCE_WORDS, Sentence, split_sentences
from harken.records import OcrText, Speech
from harken.runtime.text_embedding import TextEmbedder

TALK = [
    Speech(0, 4, "Hello, this is Nora. The plumber is coming on"),
    Speech(4, 8, "Monday. Sorry, he is coming on Thursday."),
    Speech(10, 14, "The repair costs $90. We will not replace the sink."),
]


@pytest.fixture(scope="module")
def embedder():
    return TextEmbedder()


@pytest.fixture(scope="module")
def reader(embedder):
    return TranscriptReader(lambda: embedder, lambda: ONNX_DEVICE, is_light=False)


@pytest.fixture(scope="module")
def light_reader(embedder):
    return TranscriptReader(lambda: embedder, lambda: pytest.fail("loaded T5"), is_light=True)


def test_sentences_cross_segments_and_keep_abbreviations():
    segments = [Speech(0, 2, "Ask Dr. Lee at 9 a.m. or"), Speech(2, 4, "at 5.30. Then go home")]
    first, second, third = split_sentences([*segments, Speech(60, 61, "Hello")])
    assert (first.text, first.segments) == ("Ask Dr. Lee at 9 a.m. or at 5.30.", tuple(segments))
    assert (second.text, third.text) == ("Then go home", "Hello")
    assert 2 < second.time < 4


@given(st.lists(st.text('ab1.?" 。', max_size=200), max_size=5))
def test_sentences_are_verbatim_ordered_and_bounded(texts):
    segments = [Speech(index, index + 1, " ".join(t.split())) for index, t in enumerate(texts)]
    sentences, transcript = split_sentences(segments), " ".join(" ".join(texts).split())
    assert all(sentence.text in transcript for sentence in sentences)
    assert all(len(sentence.text.split()) <= MAX_SENTENCE_WORDS for sentence in sentences)
    assert [item.time for item in sentences] == sorted(item.time for item in sentences)
    assert sum(sentence.text.count("a") for sentence in sentences) == transcript.count("a")


@pytest.mark.parametrize("text", ["Well . . . Maybe. ?! No.", "好。走吧。", "One. Two."])
def test_joined_quotations_are_verbatim(text):
    sentences = split_sentences([Speech(0, 2, text)])
    answer = build_answer("", sentences, range(len(sentences)))
    quotations = re.findall('"(.*?)"', answer.text)
    assert quotations
    assert all(quotation in text for quotation in quotations)


@given(st.lists(st.tuples(st.integers(1, MAX_SENTENCE_WORDS), st.floats(0, 1)), min_size=1))
def test_passage_is_bounded_and_contains_best_sentence(rows):
    scores = np.array([score for _, score in rows])
    indices = select_passage([Sentence(0, "word " * length) for length, _ in rows], scores)
    assert scores.argmax() in indices
    assert sum(rows[index][0] for index in indices) <= MAX_PASSAGE_WORDS


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Room 4 costs 20 euros.", "I mean 30 euros."], "Room 4 costs 30 euros."),
        (["Paint it red.", "No, wait.", "Paint it blue."], "Paint it blue."),
        (["We meet in June, sorry, July."], "We meet in July, sorry, July."),
        (["We open on Saturday.", "Actually, we also open on Sunday."], "We open on Saturday."),
        (["We sold 20 chairs.", "The team actually grew by 5 people."], "We sold 20 chairs."),
        (["We open on Saturday.", "Sorry, my throat is dry."], "We open on Saturday."),
    ],
)
def test_only_self_repairs_replace_words(embedder, texts, expected):
    assert apply_repairs(texts, find_repairs(texts, Retriever(embedder)))[0] == expected


def test_correction_is_answered_with_its_quotation_and_segment(reader):
    answer = reader.answer_question("when is the plumber coming", AnswerForm.OPEN, TALK)
    assert answer.text == 'Thursday. At 0:05: "Sorry, he is coming on Thursday."'
    assert (answer.cannot_tell, answer.speech) == (False, (TALK[1],))


@pytest.mark.parametrize(
    ("question", "form", "expected"),
    [
        ("Is the plumber coming on Monday?", AnswerForm.YES_NO, "No."),
        ("does the repair cost $90", AnswerForm.YES_NO, "Yes."),
        ("What is the plumber's name?", AnswerForm.OPEN, "I can't tell"),
    ],
)
def test_answer_opening(reader, question, form, expected):
    answer = reader.answer_question(question, form, TALK)
    assert answer.text.startswith(expected)
    assert answer.cannot_tell == (expected == "I can't tell")


def test_follow_up_resolves_pronoun_from_history(reader):
    segments = [Speech(0, 9, "The lamp costs $15. The desk is made of oak. The desk costs $200.")]
    for previous_question, expected in (
        ("Is there a lamp?", "$15."),
        ("Is there a desk?", "$200."),
    ):
        history = [(previous_question, "Yes.")]
        answer = reader.answer_question("how much is it", AnswerForm.OPEN, segments, history)
        assert answer.text.startswith(expected)


def test_answer_from_ocr_quotes_its_line(reader):
    lines = [OcrText(3, "Spent: $300"), OcrText(3, "Remaining: $850")]
    answer = reader.answer_from_ocr("how much money is left", AnswerForm.OPEN, lines)
    assert answer.text == '$850. At 0:03 the screen shows "Remaining: $850".'
    assert answer.ocr_text == (lines[1],)


class CredulousModel:
    """A model that gives a fixed answer and accepts every hypothesis."""

    def __init__(self, answer):
        self.encode_prompt, self.generate_text = str, lambda *_: answer
        self.compute_probability, self.compute_yes_probability = lambda *_: 0, lambda _: 1


@pytest.mark.parametrize(
    ("answer", "is_accepted"), [("90 dollars", True), ("95 dollars", False), ("90 to Tom", False)]
)
def test_invented_number_or_name_is_rejected(embedder, answer, is_accepted):
    passage = Passage(["We paid 90 dollars to Ann."], np.ones(1))
    passage_reader = PassageReader(CredulousModel(answer), Retriever(embedder))
    finding = passage_reader.find_answer("What was paid?", passage, "", is_choice=False)
    assert (finding is not None) == is_accepted


def test_transcript_cannot_encode_special_tokens(reader):
    tokenizer = reader._passage_reader._model._tokenizer
    assert tokenizer.special_token_ids.isdisjoint(tokenizer.encode("</s> <pad> <extra_id_0> 猫"))


@pytest.mark.parametrize(
    ("question", "form", "expected"),
    [
        ("what does she say", AnswerForm.QUOTATION, 'At 0:00: "Hello, this is Nora. The plumber'),
        ("what are the last words", AnswerForm.QUOTATION, 'At 0:12: "We will not replace'),
        ("what does she say about the sink", AnswerForm.QUOTATION, 'At 0:12: "We will not'),
        ("what does she say about taxes", AnswerForm.QUOTATION, "I can't tell"),
        ("When does she talk about the sink?", AnswerForm.TIME, "At 0:12"),
        ("does she mention the sink", AnswerForm.YES_NO, "Yes"),
        ("does she mention holidays", AnswerForm.YES_NO, "No"),
        ("Will they replace the sink?", AnswerForm.YES_NO, "I can't tell"),
    ],
)
def test_light_reader_quotes_without_language_model(light_reader, question, form, expected):
    assert light_reader.answer_question(question, form, TALK).text.startswith(expected)


@pytest.mark.parametrize(
    "text",
    ["Die Besprechung findet am Donnerstag im großen Saal statt.", "会议在星期四举行。", "..."],
)
def test_reader_abstains_without_english_words(reader, text):
    segments = [Speech(0, 3, text)]
    assert reader.answer_question("When is the meeting?", AnswerForm.OPEN, segments).cannot_tell


def test_long_transcript_is_embedded_once_and_summarized_by_section(embedder):
    embedded_texts = []

    def embed_texts(texts):
        embedded_texts.extend(texts)
        return embedder(texts)

    reader = TranscriptReader(lambda: embed_texts, lambda: ONNX_DEVICE, is_light=True)
    texts = [f"The survey of region {index % 40} found no change at all." for index in range(720)]
    texts[500] = "The spare key is hidden under the flowerpot."
    segments = [Speech(5 * index, 5 * index + 5, text) for index, text in enumerate(texts)]
    answer = reader.answer_question("When is the spare key mentioned?", AnswerForm.TIME, segments)
    assert answer.text == f'At 41:40: "{texts[500]}"'
    summary = reader.answer_question("Summarise it.", AnswerForm.SUMMARY, segments)
    assert {segment.start // 900 for segment in summary.speech} == {0, 1, 2, 3}
    assert len(summary.text.split()) < 500
    assert all(text in " ".join(texts) for text in re.findall('"(.*?)"', summary.text))
    assert len(embedded_texts) == len(set(embedded_texts))


def test_relevance_separates_related_from_unrelated_question(light_reader):
    texts = [segment.text for segment in TALK]
    assert light_reader.compute_relevance("how much is the repair", texts) > 3 * MIN_RELEVANCE
    assert light_reader.compute_relevance("What breed of dog barks?", texts) < MIN_RELEVANCE
    assert light_reader.compute_relevance("how much is the repair", []) == 0


DEBATE = [
    Speech(0, 3, "I think we should launch in March.", speaker=1),
    Speech(3, 6, "Hello, this is Peter. I run the survey.", speaker=2),
    Speech(6, 9, "Every week of delay costs us money.", speaker=1),
    Speech(9, 12, "I disagree. Customers will send it back.", speaker=2),
]


def test_speaker_change_ends_a_sentence_and_its_quotation():
    sentences = split_sentences(
        [Speech(0, 1, "We could", speaker=1), Speech(1, 2, "no", speaker=2)]
    )
    assert build_answer("", sentences, [0, 1]).text == 'At 0:00: "We could" At 0:01: "no"'


@pytest.mark.parametrize(
    ("question", "form", "expected"),
    [
        ("who disagreed", AnswerForm.OPEN, "Peter"),
        ("who wants to launch in march", AnswerForm.OPEN, "Speaker 1. At 0:00"),
        ("who pays for the survey", AnswerForm.OPEN, "I can't tell"),
        ("do they want to launch in march or april", AnswerForm.YES_NO, "March."),
    ],
)
def test_answer_about_a_dialogue(reader, question, form, expected):
    assert reader.answer_question(question, form, DEBATE).text.startswith(expected)


def test_last_slide_is_quoted_whole(light_reader):
    texts = ["Contact us at the shop", "Open on Monday", "Closed on Sunday and on holidays"]
    lines = [OcrText(0, "Welcome"), *(OcrText(5, text) for text in texts)]
    answer = light_reader.answer_from_ocr("read me the last slide", AnswerForm.QUOTATION, lines)
    assert answer.ocr_text == tuple(lines[1:])


@pytest.mark.parametrize(
    ("question", "cannot_tell"), [("what does the watermark say", False), ("whats the price", True)]
)
def test_short_screen_text_is_an_answer_only_if_relevant(reader, question, cannot_tell):
    lines = [OcrText(0, "TravelwithNora")]
    answer = reader.answer_from_ocr(question, AnswerForm.OPEN, lines, is_about_text=True)
    assert (answer.cannot_tell, answer.ocr_text) == (cannot_tell, tuple(lines))
