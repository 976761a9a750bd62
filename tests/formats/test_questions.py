import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.errors import FormatError
from harken.formats.questions import read_question_rows


@pytest.mark.parametrize("name", ["café 1.mp4", " cafe\u0301\xa01.mp4 ", "~/café 1.mp4"])
@pytest.mark.parametrize("layout", ["{row}\n{row}\n", "[{row},\n{row}]"])
def test_media_paths_are_normalized_and_resolved(tmp_path, monkeypatch, name, layout):
    monkeypatch.setenv("HOME", str(tmp_path))
    (video_path := tmp_path / "café 1.mp4").touch()
    row = json.dumps({"media": name, "question": "Who?"})
    (tmp_path / "rows.jsonl").write_text(layout.format(row=row))
    assert (
        read_question_rows(tmp_path / "rows.jsonl")
        == [{"media": str(video_path), "question": "Who?"}] * 2
    )


@given(st.lists(st.sampled_from(['{"media": "a"}', '{"media": 1}', "{", "[]", "null", "\0", " "])))
def test_any_file_gives_a_row_per_line_or_a_one_line_error(tmp_path_factory, lines):
    path = tmp_path_factory.mktemp("rows") / "rows.jsonl"
    path.write_text("\n".join(lines))
    try:
        rows = read_question_rows(path)
    except FormatError as error:
        assert "\n" not in str(error)
    else:
        non_blank_lines = [line for line in lines if line.strip()]
        assert ["error" in row for row in rows] == ["media" not in line for line in non_blank_lines]


@pytest.mark.parametrize("first_line", ['{"media": "a"', "null", "My questions", "[1"])
def test_malformed_first_line_fails_only_its_row(tmp_path, first_line):
    (path := tmp_path / "rows.jsonl").write_text(f'{first_line}\n{{"Media": "b", "Start": 5}}\n')
    malformed, valid = read_question_rows(path)
    assert "line 1" in malformed["error"] and valid == {"media": "b", "start": 5}


def test_truncated_json_list_is_rejected(tmp_path):
    (path := tmp_path / "rows.json").write_text('[\n{"media": "a"},\n{"media": "b"}\n')
    with pytest.raises(FormatError, match="not valid JSON"):
        read_question_rows(path)
