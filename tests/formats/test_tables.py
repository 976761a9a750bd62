import csv
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.errors import FormatError
from harken.formats.tables import format_csv_row, read_csv_rows, unescape_cell

FRAGMENTS = [*b"= + - @ ' \" ; , \\ x e9 5c a \xe9 \xc2 \x85 \x1b".split(b" "), b" ", b"\t", b"\r"]
file_names = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map(b"".join).map(os.fsdecode)


@pytest.mark.parametrize(
    "text",
    [
        'file,label\na.wav,"rain, wind"\n',
        "\ufeffsep=;\r\nFile;Label;\r\na.wav;rain, wind;\r\n;;\r\n",
        "My clips\n\n file \tlabel\n  \na.wav \t rain, wind\n",
        'file, "label"\na.wav, "rain, wind"',
    ],
)
def test_csv_dialects_give_the_same_rows(tmp_path, text):
    (tmp_path / "clips.csv").write_bytes(text.encode())
    rows = read_csv_rows(tmp_path / "clips.csv", ("file", "label"))
    assert rows == [{"file": "a.wav", "label": "rain, wind"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.wav,rain, wind\n", "line 2 has 3 cells"),
        ("file,label\n\na.wav\n", "line 3 has 1 cells"),
        ("file,kind\na.wav,rain\n", "no header row with file, label"),
    ],
)
def test_a_malformed_table_is_rejected(tmp_path, text, message):
    (tmp_path / "clips.csv").write_text(text)
    with pytest.raises(FormatError, match=message):
        read_csv_rows(tmp_path / "clips.csv", ("file", "label"))


@given(st.lists(file_names, min_size=1, max_size=3))
def test_csv_row_is_printable_inert_and_reversible(names):
    line = format_csv_row(names).removesuffix("\n")
    (cells,) = csv.reader([line])
    assert line.isprintable()
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert list(map(unescape_cell, cells)) == names


def test_ordinary_names_are_unchanged():
    assert format_csv_row(["'tis 100%-é.wav", "a\\b.wav"]) == "'tis 100%-é.wav,a\\b.wav\n"


def test_semicolon_cannot_start_a_formula_cell():
    assert format_csv_row(["a;=1+1.wav", "Rain."]) == '"a;=1+1.wav","Rain."\n'
