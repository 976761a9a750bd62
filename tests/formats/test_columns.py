"""`fix` and `score` select the same columns, and reject an ambiguous selection."""

import io
import json

import pytest

import harken
from harken.errors import FormatError
from harken.formats.captions import read_captions
from harken.formats.rewriting import CaptionSlot, read_fragment_blocks


@pytest.fixture
def write_table(tmp_path):
    def write_file(header, row=None):
        """Write one row. By default each cell holds its column's name."""
        path = tmp_path / "table.csv"
        path.write_text(f"file_name,{header}\n1.wav,{row or header}\n")
        return path

    return write_file


def read_texts(path, role):
    return list(read_captions(path, role)[0].texts)


def find_slots(text):
    fragments = [
        f for block in read_fragment_blocks(io.BytesIO(text.encode()), "in", None) for f in block
    ]
    return [fragment.caption for fragment in fragments if isinstance(fragment, CaptionSlot)]


@pytest.mark.parametrize(
    "name", ["prediction", "Predictions", "predicted_caption", "candidate", "hypothesis"]
)
def test_fix_and_score_select_the_prediction(write_table, name):
    path = write_table(f"caption,{name}")
    assert read_texts(path, "hypotheses") == find_slots(path.read_text()) == [name]
    assert harken.score(path, path, metrics="rouge").rouge_l == 0


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("caption,caption_2", "caption,caption_2"),
        ("caption,caption.1", "caption,caption.1"),
        ("caption_10,caption_2,caption_1", "caption_1,caption_2,caption_10"),
        ("prediction,caption,caption_1", "caption,caption_1"),
        ("caption,reference_1,reference_2", "reference_1,reference_2"),
    ],
)
def test_references_include_the_full_series(write_table, header, expected):
    assert read_texts(write_table(header), "references") == expected.split(",")


@pytest.mark.parametrize(
    ("role", "header"),
    [
        ("hypotheses", "prediction,hypothesis"),
        ("hypotheses", "caption,answer"),
        ("hypotheses", "caption,caption_2"),
        ("hypotheses", "caption,model_caption_beam_3"),
        ("hypotheses", "caption,caption_predicted_1"),
        ("references", "caption,caption_1"),
        ("references", "references,caption_1"),
        ("references", "caption,ground_truth"),
        ("references", "prediction,target"),
    ],
)
def test_score_rejects_ambiguous_columns_and_names_both(write_table, role, header):
    with pytest.raises(FormatError, match="'{}' or '{}'".format(*header.split(","))):
        read_texts(write_table(header), role)


def test_fix_rejects_ambiguous_columns_and_names_both():
    with pytest.raises(FormatError, match="'prediction' or 'candidate'"):
        find_slots("id,prediction,candidate\n1,a,b\n")


def test_options_resolve_ambiguity(write_table):
    path = write_table("caption,output,gold", "rain,a dog barks,a dog barks")
    scores = harken.score(path, path, metrics="rouge", column="Output", refs_column="gold")
    assert scores.rouge_l == 1


@pytest.mark.parametrize(
    "cell", ['"[\'rain\', ""it\'s wet""]"', '"[""rain"", ""it\'s wet""]"', r"['rain' 'it\'s wet']"]
)
def test_list_cell_holds_several_references(write_table, cell):
    assert read_texts(write_table("captions", cell), "references") == ["rain", "it's wet"]


def test_list_cell_is_validated(write_table):
    assert read_texts(write_table("caption", "[music] plays"), "references") == ["[music] plays"]
    with pytest.raises(FormatError, match="not a valid list"):
        read_texts(write_table("caption", "['rain' nan]"), "references")
    path = write_table("caption", "['rain' 'wind']")
    with pytest.raises(FormatError, match="has 2 texts"):
        harken.score(path, path)


def test_row_without_prediction_does_not_fall_back_on_its_reference(tmp_path):
    rows = [{"id": 1, "caption": "rain", "prediction": "wind"}, {"id": 2, "caption": "a dog"}]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert find_slots(path.read_text()) == ["wind"]
    with pytest.raises(FormatError, match=r"line 2 needs .*prediction"):
        read_captions(path, "hypotheses")
