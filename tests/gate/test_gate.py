import json

import pytest
from safetensors.numpy import save_file

from harken.errors import ModelError
from harken.gate import Gate
from harken.gate.outputs import GATE_VERSION, OUTPUT_WIDTHS, Tag
from harken.generators.query import Modality, Relation
from harken.hear.keywords import KEYWORDS, has_keyword


def test_keyword_count_matches_paper():
    assert len(KEYWORDS) == 19


@pytest.mark.parametrize(
    ("question", "expected", "expected_with_plurals_only"),
    [
        ("Can you hear any sounds?", True, True),
        ("Any SPEECHES?", True, True),
        ("Is anyone talking?", True, False),
        ("What was said?", True, False),
        ("Is there a human near the heart?", False, False),
    ],
)
def test_keyword_rule(question, expected, expected_with_plurals_only):
    assert has_keyword(question) == expected
    assert has_keyword(question, plurals_only=True) == expected_with_plurals_only


def test_audio_scores_match_human_labels_in_paper_table_4(assistant):
    audio_questions = [
        "Can you hear any sounds?",
        "Do they speak to each other?",
        "Who is outside the door?",
        "Is the vacuum cleaner working?",
    ]
    assert min(assistant.audio_score(audio_questions)) > 0.5
    assert (
        max(assistant.audio_score(["Can you tell where he goes?", "What color is his hair?"])) < 0.5
    )


def test_gate_tags_phrases_that_name_sounds(assistant):
    audio_output, visual_output = assistant.models.gate.classify_questions(
        ["Does the doorbell come before the dog barking?", "What does the sign say?"]
    )
    assert audio_output.get_phrases(Tag.SOUND) == ("doorbell", "dog barking")
    assert visual_output.spans == ()
    assert visual_output.weights[Modality.OCR] > 0.5 > visual_output.weights[Modality.SPEECH]


def test_gate_detects_follow_up_and_temporal_relation(assistant):
    follow_up, standalone = assistant.models.gate.classify_questions(
        ["How long was it?", "Is the bang after the song?"]
    )
    assert follow_up.follow_up > 0.5 > standalone.follow_up
    assert (follow_up.relation, standalone.relation) == (Relation.NONE, Relation.GREATER)


def test_newer_gate_is_refused(tmp_path):
    header = {"format": 1, "kind": "gate", "settings": {"version": GATE_VERSION + 1}}
    save_file({}, tmp_path / "gate.safetensors", {"harken": json.dumps(header)})
    with pytest.raises(ModelError, match="newer Harken"):
        Gate(tmp_path)


def test_output_layout_changes_only_with_the_version():
    assert (GATE_VERSION, OUTPUT_WIDTHS, len(Tag)) == (2, (1, 1, 4, 35, 7, 6), 4)


def test_score_is_independent_of_batch(assistant):
    question = "Is the dog barking?"
    batched_score = assistant.audio_score([question, "Tell me at length " * 20])[0]
    assert assistant.audio_score([question]) == pytest.approx([batched_score], abs=1e-3)
