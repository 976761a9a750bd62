import pytest

from harken.assistant.evidence import excerpt_transcript
from harken.assistant.prompt_context import format_prompt_context
from harken.generators.structured.findings import AudioEvidence, Finding
from harken.records import Sound, Speech

BARKS = Finding("a dog barking", [Sound("bark", t, t + 0.5, 0.9) for t in (2, 425)])
RAIN = Finding("rain", [Sound("rain", 0, 3700, 0.45)])


def test_prompt_context_matches_training_format():
    queried = [BARKS, RAIN, Finding("thunder"), Finding("a kazoo", has_label=False)]
    assert format_prompt_context(AudioEvidence([BARKS, RAIN], queried)) == (
        "Heard: a dog barking",
        "Maybe: rain",
        "Order: rain at 0:00, then a dog barking at 0:02",
        "Asked: a dog barking: heard twice at 0:02 and 7:05, for 1 second, until 7:06",
        "Asked: rain: maybe once from 0:00 to 1:01:40, for 62 minutes, until 1:01:40",
        "Asked: thunder: not heard",
        "Asked: a kazoo: unknown sound",
        "Asked order: rain first, then a dog barking",
    )


@pytest.mark.parametrize(
    ("queried", "relation", "line"),
    [
        ([BARKS, RAIN], "before", "Asked order: no, rain first, then a dog barking"),
        ([BARKS, RAIN], "after", "Asked order: yes, rain first, then a dog barking"),
        ([RAIN], "after", "Asked after it: a dog barking at 0:02"),
        ([RAIN], "before", "Asked before it: no other sound"),
    ],
)
def test_temporal_comparison_is_stated(queried, relation, line):
    assert (
        format_prompt_context(AudioEvidence([BARKS, RAIN], queried, relation=relation))[-1] == line
    )


@pytest.mark.parametrize(
    ("subject", "label"),
    [("dogs barking loudly", "bark"), ("somebody coughing", "cough"), ("harp", None)],
)
def test_subject_maps_to_nearest_label(assistant, subject, label):
    assert assistant.models.matcher.find_label(subject) == label


def test_excerpt_has_transcript_start_and_best_match(assistant):
    transcript = [Speech(n, n + 1, f"The weather was mild on day {n}.") for n in range(200)]
    transcript[150] = Speech(150, 151, "Our flight leaves from gate nine.")
    excerpt = excerpt_transcript(
        "Where is the plane boarding?", transcript, "en", assistant.models.matcher
    )
    assert excerpt.is_truncated and len(excerpt.segments) < 15
    assert excerpt.best_match == transcript[150]
