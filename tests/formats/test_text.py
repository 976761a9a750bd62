import pytest

from harken.errors import FormatError
from harken.formats.text import read_json_lines, read_text


def test_boms_and_line_endings_are_stripped(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_bytes('\ufeff{"a": "x\u2028y"}\r\n\r\n\ufeff{"a": 2}'.encode())
    assert list(read_json_lines(path)) == [(1, {"a": "x\u2028y"}), (3, {"a": 2})]


def test_an_encoding_error_names_its_line(tmp_path):
    path = tmp_path / "old.txt"
    path.write_bytes("tea\ncafé".encode("cp1252"))
    with pytest.raises(FormatError, match=r"old.txt is not UTF-8 text: line 2"):
        read_text(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{'a': 1}", "line 2, column 2"),
        ("[1]", "line 2 is not a JSON object"),
        ("[" * 10**5, "deep"),
    ],
    ids=["quotes", "list", "nesting"],
)
def test_a_json_error_names_its_line(tmp_path, line, message):
    path = tmp_path / "rows.jsonl"
    path.write_text("{}\n" + line)
    with pytest.raises(FormatError, match=message):
        list(read_json_lines(path))


def test_missing_file_raises_format_error(tmp_path):
    with pytest.raises(FormatError, match=r"absent\.json cannot be read: No such file"):
        read_text(tmp_path / "absent.json")
