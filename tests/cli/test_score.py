import hashlib
import json
import subprocess
import sys

import pytest

from harken.cli import main
from harken.metrics import protocols


@pytest.fixture
def run_score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "refs.csv").write_text("file_name,caption_1\na.wav,a dog barks\nb.wav,it rains\n")
    (tmp_path / "out.csv").write_text(
        "file_name,caption_predicted\nb.wav,wind\na.wav,A dog barks.\n"
    )
    (tmp_path / "single.jsonl").write_text('{"media": "clips/a.wav", "caption": "a dog barks"}\n')

    def run_command(arguments):
        monkeypatch.setattr(sys, "argv", ["harken", "score", *arguments.split()])
        with pytest.raises(SystemExit) as system_exit:
            main()
        return system_exit.value.code, *capsys.readouterr()

    return run_command


def test_json_has_only_the_requested_metrics(run_score):
    status, stdout, stderr = run_score(
        "out.csv --refs refs.csv --metrics meteor,rouge --per-item --json"
    )
    scores = json.loads(stdout)
    assert (status, stderr) == (0, "")
    assert set(scores) == {"meteor", "rouge_l", "count", "signature", "items"}
    assert scores["items"][1] == {"id": "b.wav", "meteor": 0, "rouge_l": 0}


def test_table_lists_items_total_and_difference(run_score):
    _, stdout, _ = run_score("out.csv --refs refs.csv --metrics rouge --per-item --compare out.csv")
    rows = [" ".join(line.split()) for line in stdout.splitlines()]
    assert rows[:4] == ["rouge_l", "a.wav 1.0000", "b.wav 0.0000", "all (2) 0.5000"]
    assert "difference +0.0000" in rows and rows[-1].startswith("protocol:coco|tokeniser:")


def test_undefined_cider_is_null_with_its_reason(run_score):
    status, stdout, stderr = run_score("single.jsonl --refs refs.csv --subset --json")
    assert (status, json.loads(stdout)["cider"]) == (0, None)
    assert "CIDEr is undefined" in stderr
    _, stdout, _ = run_score("single.jsonl --refs refs.csv --subset --json --frequencies refs.csv")
    assert json.loads(stdout)["cider"] == pytest.approx(7.5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("single.jsonl --refs refs.csv", 1),
        ("absent.csv --refs refs.csv", 1),
        ("out.csv --refs refs.csv --protocol dstc9", 2),
    ],
)
def test_errors_print_one_line(run_score, arguments, expected):
    status, stdout, stderr = run_score(arguments)
    assert (status, stdout, stderr.count("\n")) == (expected, "", 1)


def test_batch_with_several_questions_about_one_file_is_scored(run_score, tmp_path):
    def write_rows(name, *rows, **extra_fields):
        lines = (dict(zip(("media", "question", "answer"), row, strict=True)) for row in rows)
        (tmp_path / name).write_text(
            "".join(f"{json.dumps(line | extra_fields)}\n" for line in lines)
        )

    references = [("a.mp4", "Who?", "a man"), ("a.mp4", "When?", "now"), ("b.mp4", "Who?", "a cat")]
    write_rows("refs.jsonl", *references, ("a.mp4", "When?", "at one"))
    write_rows(
        "answers.jsonl", ("in/a.mp4", "when", "at one"), ("in/a.mp4", "Who?", "now"), references[2]
    )
    status, stdout, _ = run_score(
        "answers.jsonl --refs refs.jsonl --metrics rouge --per-item --json"
    )
    assert status == 0
    assert {item["id"]: item["rouge_l"] for item in json.loads(stdout)["items"]} == {
        "a.mp4: Who?": 0,
        "a.mp4: When?": 1,
        "b.mp4": 1,
    }
    write_rows("partial.jsonl", *references[1:])
    assert "lacks 1 id ('a.mp4: Who?')" in run_score("partial.jsonl --refs refs.jsonl")[2]
    write_rows("numbered.jsonl", references[0], id=7)
    write_rows("first.jsonl", references[0])
    assert "1.0000" in run_score("first.jsonl --refs numbered.jsonl --metrics rouge")[1]


def test_default_scoring_imports_no_torch():
    code = "import harken, sys; harken.score(['a'], ['a']); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_protocol_is_inferred_from_official_file_name(run_score, tmp_path):
    (tmp_path / "valid_set4DSTC7-AVSD.json").write_text('{"a": "dog barks"}')
    (tmp_path / "out.json").write_text('{"a": "a dog barks"}')
    arguments = "out.json --refs valid_set4DSTC7-AVSD.json --metrics rouge --json"
    _, stdout, stderr = run_score(arguments)
    assert json.loads(stdout)["rouge_l"] == 1 and "protocol:dstc7" in stdout
    assert "protocol dstc7" in stderr
    _, stdout, stderr = run_score(f"{arguments} --protocol coco")
    assert json.loads(stdout)["rouge_l"] < 1 and stderr == ""


def test_protocol_is_inferred_from_a_registered_id_set(run_score, tmp_path, monkeypatch):
    monkeypatch.setitem(protocols._TEST_SET_PROTOCOLS, hashlib.sha256(b"a\nb").hexdigest(), "dstc7")
    (tmp_path / "renamed.json").write_text('{"b": "rain", "a": "dog barks"}')
    (tmp_path / "out.json").write_text('{"a": "a dog barks", "b": "rain"}')
    scores = json.loads(run_score("out.json --refs renamed.json --metrics rouge --json")[1])
    assert scores["rouge_l"] == 1 and scores["signature"].startswith("protocol:dstc7|")


@pytest.mark.parametrize("challenge", ["dstc7", "dstc8"])
def test_protocol_is_inferred_from_official_test_set_ids(
    run_score, tmp_path, data_directory, challenge
):
    references = data_directory / f"avsd/test_set4{challenge.upper()}-AVSD_multiref.json"
    (tmp_path / "renamed.json").symlink_to(references)
    (tmp_path / "out.json").symlink_to(data_directory / f"avsd/outputs/hear_{challenge}.json")
    expected = json.loads((data_directory / f"avsd/expected/hear_{challenge}.json").read_bytes())
    scores = json.loads(run_score("out.json --refs renamed.json --metrics cider --json")[1])
    assert scores["cider"] == pytest.approx(expected["corpus"]["CIDEr"])
    assert scores["signature"].startswith(f"protocol:{challenge}|")


def test_row_id_is_not_paired_with_a_file_of_that_name(run_score, tmp_path):
    rows = [
        {"id": 1, "media": "2.mp4", "answer": "rain"},
        {"id": 2, "media": "1.mp4", "answer": "no"},
    ]
    (tmp_path / "out.json").write_text(json.dumps(rows))
    (tmp_path / "refs.csv").write_text("media,answer\n1.mp4,no\n2.mp4,rain\n")
    assert (
        json.loads(run_score("out.json --refs refs.csv --metrics rouge --json")[1])["rouge_l"] == 1
    )


def test_item_ids_are_escaped(run_score, tmp_path):
    (tmp_path / "out.json").write_text(json.dumps({"\x1b[2J": "rain"}))
    assert "\\x1b[2J" in run_score("out.json --refs out.json --metrics rouge --per-item")[1]


def test_several_systems_print_one_table(run_score, tmp_path):
    (tmp_path / "best.json").write_text('{"a": "a dog barks", "b": "it rains"}')
    arguments = "out.csv best.json --refs refs.csv --metrics rouge"
    status, stdout, stderr = run_score(f"{arguments} --format markdown")
    assert (status, stderr) == (0, "")
    assert stdout.splitlines()[2:4] == [
        "| out | 2 | 0.500 [0.000, 1.000] |",
        "| best | 2 | 1.000 [1.000, 1.000] |",
    ]
    _, stdout, _ = run_score(
        f"{arguments} --name A --name B --compare out.csv --no-intervals --json"
    )
    systems = json.loads(stdout)
    assert set(systems["A"]) == {"rouge_l", "count", "signature"}
    assert systems["B"]["baseline"] == "A"
    assert systems["B"]["comparison"]["rouge_l"]["difference"] == 0.5
    for invalid_options in ("--name A", "--name A --name A", "--json --format csv"):
        assert run_score(f"{arguments} {invalid_options}")[:2] == (2, "")


def test_fix_prints_the_table_before_and_after(run_score, tmp_path):
    (tmp_path / "rl.json").write_text('{"a": "a dog barks and a", "b": "it rains"}')
    _, stdout, _ = run_score("rl.json --refs refs.csv --metrics rouge --fix --format csv")
    assert stdout.splitlines()[2].startswith("rl + fix,all,2,rl,1,1.0,")


def test_one_system_has_intervals_on_request(run_score):
    _, stdout, _ = run_score("out.csv --refs refs.csv --metrics rouge --intervals --json")
    assert json.loads(stdout)["intervals"] == {"rouge_l": {"low": 0, "high": 1}}
