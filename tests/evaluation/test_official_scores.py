"""Parity with pycocoevalcap 1.2, on a stored fixture and on public systems' outputs."""

import csv
import json
from pathlib import Path

import pytest

import harken
from harken.errors import FormatError

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "fixtures" / "official_scores"
# BLEU-4, METEOR, ROUGE-L and CIDEr.
OFFICIAL_CLOTHO_SCORES = {
    "dcase2023_baseline_clotho": (0.165931775, 0.177315371, 0.386905499, 0.420069416),
    "whisper_large_clotho_evaluation": (0.166339304, 0.17500977, 0.374858562, 0.433175888),
    "whisper_tiny_clotho_evaluation": (0.137359573, 0.156285983, 0.347604921, 0.340419351),
}


def read_fixture_rows(file_name):
    lines = (FIXTURE_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()
    return [line.split("|") for line in lines]


def assert_scores_equal_fixture(scores, protocol):
    expected = json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes())[protocol]
    assert len(expected) == 7
    for name, values in expected.items():
        assert getattr(scores, name) == pytest.approx(values["corpus"], abs=1e-9), name
        item_scores = [getattr(item, name) for item in scores.items]
        assert item_scores == pytest.approx(values["items"], abs=1e-9), name


def write_avsd_files(directory):
    """Return the paths of the fixture's answers and references, in AVSD's formats."""
    rows = read_fixture_rows("dialogues.txt")
    dialogs = [{"image_id": r[0], "dialog": [{"question": r[1], "answer": r[2]}]} for r in rows]
    images = [{"name": f"{row[0]}_0", "id": i} for i, row in enumerate(rows)]
    annotations = [{"image_id": i, "caption": text} for i, r in enumerate(rows) for text in r[3:]]
    output_path, references_path = directory / "output.json", directory / "references.json"
    output_path.write_text(json.dumps({"dialogs": dialogs}))
    references_path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return output_path, references_path


def test_caption_scores_equal_stored_official_scores(tmp_path):
    rows = read_fixture_rows("captions.txt")
    tables = {
        "output.csv": [["file_name", "caption_predicted"], *(row[:2] for row in reversed(rows))],
        "references.csv": [
            ["file_name", *(f"caption_{number}" for number in range(1, 6))],
            *([row[0], *row[2:]] for row in rows),
        ],
    }
    for file_name, table in tables.items():
        with (tmp_path / file_name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(table)
    scores = harken.score(tmp_path / "output.csv", tmp_path / "references.csv", per_item=True)
    assert_scores_equal_fixture(scores, "coco")


@pytest.mark.parametrize("protocol", ["dstc7", "dstc8"])
def test_dialogue_scores_equal_stored_official_scores(tmp_path, protocol):
    scores = harken.score(*write_avsd_files(tmp_path), protocol=protocol, per_item=True)
    assert_scores_equal_fixture(scores, protocol)


def test_other_test_set_raises_even_with_subset(tmp_path):
    output_path, references_path = write_avsd_files(tmp_path)
    references_path.write_text(references_path.read_text().replace("AAAB1", "BBBB1"))
    with pytest.raises(FormatError, match="same test set"):
        harken.score(output_path, references_path, subset=True)


def score_avsd(data_directory, system, test_set, **options):
    references = data_directory / "avsd" / f"test_set4{test_set.upper()}-AVSD_multiref.json"
    output = data_directory / "avsd" / "outputs" / f"{system}.json"
    return harken.score(output, references, protocol=test_set, **options)


@pytest.mark.parametrize("system", ["hear_dstc7", "hear_dstc8", "baseline_dstc7"])
def test_public_avsd_scores_equal_official_scores(data_directory, system):
    expected = json.loads((data_directory / "avsd" / "expected" / f"{system}.json").read_bytes())
    scores = score_avsd(data_directory, system, system[-5:], per_item=True)
    for name, value in expected["corpus"].items():
        assert getattr(scores, name.lower()) == pytest.approx(value, abs=1e-9)
    for name in ("CIDEr", "METEOR", "ROUGE_L"):
        actual = {item.id: getattr(item, name.lower()) for item in scores.items}
        assert actual == pytest.approx(
            {row["name"]: row[name] for row in expected["items"]}, abs=1e-9
        )


@pytest.mark.parametrize("system", OFFICIAL_CLOTHO_SCORES)
def test_public_clotho_scores_equal_official_scores(data_directory, system):
    directory = data_directory / "captions"
    references = directory / "clotho" / "clotho_captions_evaluation.csv"
    scores = harken.score(directory / "system_outputs" / f"{system}.csv", references)
    actual = scores.bleu_4, scores.meteor, scores.rouge_l, scores.cider
    assert actual == pytest.approx(OFFICIAL_CLOTHO_SCORES[system], abs=1e-9)


@pytest.mark.parametrize(
    ("system", "test_set"),
    [("hear_dstc7", "dstc8"), ("hear_dstc8", "dstc7"), ("baseline_dstc7", "dstc8")],
)
def test_other_public_test_set_raises_even_with_subset(data_directory, system, test_set):
    with pytest.raises(FormatError, match="same test set"):
        score_avsd(data_directory, system, test_set, subset=True)
