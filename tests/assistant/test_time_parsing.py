import math
from types import SimpleNamespace

import pytest

from harken.analysis.spans import FULL_SPAN, Span
from harken.assistant.planner import plan_query
from harken.assistant.time_parsing import parse_quantity, parse_time_span
from harken.gate.outputs import Tag, TaggedSpan


@pytest.fixture(scope="module")
def plan_span(assistant):
    recording = SimpleNamespace(extent=Span(0, 3600), media=SimpleNamespace(has_video=True))
    return lambda question: plan_query(question, recording, [], assistant.models).span


@pytest.mark.parametrize(
    ("time", "span"),
    [
        ("at 12:30", (746, 754)),
        ("at around the 0:01 mark", (0, 5)),
        ("around 0:52:03 in the video", (3119, 3127)),
        ("at 0.08", (4, 12)),
        ("around the 12.30 mark", (746, 754)),
        ("at 0.52.03 in the video", (3119, 3127)),
        ("at 12.25 seconds", (8.25, 16.25)),
        ("between 0.05 and 0.08", (5, 8)),
        ("at 0:05-0:08", (5, 8)),
        ("during 0.05-0.08", (5, 8)),
        ("at 90s", (86, 94)),
        ("at 2 minutes and 5 seconds", (121, 129)),
        ("twenty-five minutes in", (1496, 1504)),
        ("about ten seconds into the clip", (6, 14)),
        ("at minute 7", (416, 424)),
        ("in the last minute", (3540, 3600)),
        ("during the first two minutes of the film", (0, 120)),
        ("in the last few seconds", (3595, 3600)),
        ("in the final half hour", (1800, 3600)),
        ("in the second half", (1800, 3600)),
        ("at the very end", (3590, 3600)),
        ("at the beginning of the video", (0, 10)),
        ("between 1:00 and 1:30", (60, 90)),
        ("between 2 and 3 minutes", (120, 180)),
        ("from 0:10 to 0:20", (10, 20)),
        ("after 50:00", (3000, math.inf)),
        ("after 2 minutes", (120, math.inf)),
        ("in the middle", (1795, 1805)),
        ("before the 5 minute mark", (0, 300)),
    ],
)
def test_time_expression_is_extracted(plan_span, time, span):
    for question in (f"Is there music {time}?", f"{time.capitalize()}, is there music?"):
        assert plan_span(question) == span


@pytest.mark.parametrize(
    "question",
    [
        "What is the last sound?",
        "What is the second sound?",
        "Does the alarm ring for about 3 seconds?",
        "Does he say the shop opens at 9:30 am?",
        "Does he say the shop opens at 9.30 am?",
        "Is it sold at 2.50 dollars?",
        "Is it played at 1.25x?",
        "Does the clock show 12:30?",
        "What is at the end of the road?",
        "Is the dog at 5 metres?",
        "Is he looking at a second car?",
        "Does he spend two minutes in the kitchen?",
        "What happens after the first knock?",
    ],
)
def test_non_temporal_expressions_are_ignored(plan_span, question):
    assert plan_span(question) == FULL_SPAN


def test_edge_expressions_are_relative_to_extent():
    tagged = [TaggedSpan(Tag.TIME, 4, 22)]
    assert parse_time_span("And in the last minute?", tagged, Span(100, 400)) == (340, 400)
    assert parse_time_span("And in the last minute?", [], Span(100, 400)) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [("twice", 2), ("5 times", 5), ("three", 3), ("a minute", 60), ("half a minute", 30)],
)
def test_quantity_is_parsed(text, expected):
    assert parse_quantity(text, [TaggedSpan(Tag.QUANTITY, 0, len(text))]) == expected
