"""A batch row's own `start`, `end`, `track` and `id`."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest

import harken


def test_row_options_override_batch_options(assistant, example):
    row = {"media": example, "question": "Can you hear an alarm?"}
    overrides = [{"end": None}, {"end": "0:12"}, {"start": 10.5, "end": 12}, {"track": "2"}]
    *answers, failure = assistant.ask_batch([row | override for override in overrides], end=4)
    assert [answer.answer[:2] for answer in answers] == ["No", "Ye", "No"]
    assert "track 2" in failure.error


@pytest.mark.parametrize(
    "options", [{"start": "soon"}, {"end": [1]}, {"start": True}, {"track": 0}, {"track": 1.5}]
)
def test_invalid_row_option_fails_that_row(assistant, example, options):
    row = {"media": example, "question": "Can you hear an alarm?", "id": 0}
    (failure,) = assistant.ask_batch([row | options])
    assert isinstance(failure, harken.Failure) and failure.id == 0
    assert repr(*options.values()) in failure.error


def test_row_ids_reach_results_and_pair_in_score(assistant, example, tmp_path):
    row = {"media": str(example), "question": "Can you hear an alarm?"}
    rows = [row | {"id": "early", "end": 4, "answer": "No"}, row | {"id": 7, "answer": "Yes"}]
    answers = list(assistant.ask_batch(rows))
    assert [answer.id for answer in answers] == ["early", 7]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    (tmp_path / "answers.json").write_text(json.dumps(list(map(asdict, reversed(answers)))))
    paths = tmp_path / "answers.json", tmp_path / "rows.json"
    items = harken.score(*paths, metrics="rouge", per_item=True).items
    assert [item.id for item in items if item.rouge_l > 0] == ["early", "7"]


def test_batches_module_imports_no_torch():
    code = "import sys, harken.assistant.batches; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
