import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.errors import FormatError
from harken.formats.rewriting import CaptionSlot, read_fragment_blocks

captions = st.lists(st.text("ab ,;\t\"'\\\r\n|é狗[{").map(str.strip), min_size=2, max_size=5)


def find_captions(text):
    """Return the captions in `text`, after checking that its fragments concatenate to it."""
    fragments = [
        f for block in read_fragment_blocks(io.BytesIO(text.encode()), "", None) for f in block
    ]
    assert (
        "".join(
            fragment.raw if isinstance(fragment, CaptionSlot) else fragment
            for fragment in fragments
        )
        == text
    )
    return [fragment.caption for fragment in fragments if isinstance(fragment, CaptionSlot)]


@given(captions, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_captions_are_located_in_any_table(expected, delimiter, quoting):
    table = io.StringIO()
    rows = [("file", "caption"), *((f"{caption}.wav", caption) for caption in expected)]
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert find_captions(table.getvalue()) == expected


@given(captions, st.booleans(), st.sampled_from([None, 1]))
def test_captions_are_located_in_any_json(expected, escaped, indent):
    rows = [{"media": caption, "caption": caption} for caption in expected]
    assert find_captions(json.dumps(rows, ensure_ascii=escaped, indent=indent)) == expected
    assert (
        find_captions("\n".join(json.dumps(row, ensure_ascii=escaped) for row in rows)) == expected
    )


def test_single_row_without_header_is_not_corrected_as_text():
    with pytest.raises(FormatError, match="--format"):
        list(read_fragment_blocks(io.BytesIO(b"1.wav,a dog barks,a dog barks\n"), "input", None))
