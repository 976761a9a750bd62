import pytest

import harken
from harken.errors import FormatError
from harken.gate import Gate
from harken.training.gate.labels import list_public_questions, parse_markup


def test_trained_gate_scores_audio_questions_higher(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    gate = Gate(harken.train("gate", ["train.max_steps=25"], out=tmp_path / "run"))
    questions = ["What noises are there?", "What colour is it?"]
    audio_question_score, visual_question_score = gate.compute_audio_scores(questions)
    assert audio_question_score > visual_question_score


def test_markup_gives_offsets_into_the_plain_question():
    text, spans = parse_markup("<At 0:05>, does the [bell] ring #twice#?")
    assert text == "At 0:05, does the bell ring twice?"
    phrases = [(span.tag, text[span.start : span.end]) for span in spans]
    assert phrases == [("time", "At 0:05"), ("sound", "bell"), ("quantity", "twice")]


def test_public_questions_without_labels_are_refused(tmp_path):
    (path := tmp_path / "wordings.tsv").write_text("set\tquestion\nown\tIs this unlabelled?\n")
    with pytest.raises(FormatError, match="has a label"):
        list_public_questions([path])
