import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.errors import FormatError
from harken.formats.captions import read_captions


@pytest.fixture(scope="module")
def read_texts(tmp_path_factory):
    directory = tmp_path_factory.mktemp("captions")

    def write_and_read(name, content, role="hypotheses", **options):
        text = content if isinstance(content, str) else json.dumps(content)
        (directory / name).write_bytes(text.encode())
        return {entry.id: entry.texts for entry in read_captions(directory / name, role, **options)}

    return write_and_read


def build_avsd_document(**answers):
    turns = {
        video: [{"question": "?", "answer": a} for a in texts] for video, texts in answers.items()
    }
    return {"dialogs": [{"image_id": video, "dialog": dialog} for video, dialog in turns.items()]}


@pytest.mark.parametrize(
    "text",
    [
        'file_name,caption_predicted\na.wav,"Rain, wind"\nb.wav,\n',
        '\ufefffile_name,caption_predicted\r\na.wav,"Rain, wind"\r\n\r\nb.wav,\r\n,\r\n',
        "sep=;\nFile Name;Caption Predicted;Score\na.wav;Rain, wind;0,5\nb.wav;;1,5",
        "Results of run 3\n\ncaption\tid\t\nRain, wind\t a.wav \t\n\tb.wav\t\n",
        'file_name, caption_predicted\na.wav, "Rain, wind"\nb.wav, ""\n',
    ],
)
def test_csv_dialects_give_the_same_entries(read_texts, text):
    assert read_texts("out.CSV", text) == {"a.wav": ("Rain, wind",), "b.wav": ("",)}


def test_audiocaps_rows_are_grouped_by_id(read_texts):
    text = "audiocap_id,youtube_id,start_time,caption\n1,-x,30,one\n2,y,0,two\n3,-x,30.0,three\n"
    assert read_texts("test.csv", text, "references") == {"-x": ("one", "three"), "y": ("two",)}


def test_one_file_can_hold_both_roles(read_texts):
    text = "file_name,caption_predicted,caption_1,caption_2\na,said,one,two\nb,too,three,\n"
    assert read_texts("both.csv", text) == {"a": ("said",), "b": ("too",)}
    assert read_texts("both.csv", text, "references") == {"a": ("one", "two"), "b": ("three",)}


def test_coco_results_and_annotations_are_read(read_texts):
    rows = [{"image_id": 7, "id": 1, "caption": "one"}, {"image_id": 7, "id": 2, "caption": "two"}]
    assert read_texts("results.json", rows[:1]) == {"7": ("one",)}
    assert read_texts("refs.json", {"annotations": rows}, "references") == {"7": ("one", "two")}
    with_names = {"images": [{"id": 7, "name": "V_3"}], "annotations": rows}
    assert read_texts("refs.json", with_names, "references") == {"V_3": ("one", "two")}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "text",
    [
        '{"id": "a", "caption": "rain"}\n\n{"id": "b", "caption": "wind"}\n',
        '[{"id": "a", "caption": "rain"}, {"id": "b", "caption": "wind"}]\n\n',
        '[\n{"id": "a", "caption": "rain"},\n{"id": "b", "caption": "wind"}\n]',
        '{"a": "rain",\n "b": ["wind"]}',
    ],
)
def test_the_json_layout_is_inferred_from_the_content(read_texts, name, text):
    assert read_texts(name, text) == {"a": ("rain",), "b": ("wind",)}


def test_avsd_ids_include_the_turn_index_if_available(read_texts):
    document = build_avsd_document(V=["one", "two"], W=["three"])
    assert read_texts("r.json", document) == {"V_1": ("two",), "W_0": ("three",)}
    assert list(read_texts("r.json", document, all_turns=True)) == ["V_0", "V_1", "W_0"]
    assert list(read_texts("r.json", build_avsd_document(V=["two"], W=["three"]))) == ["V", "W"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,caption\na,rain, wind\n", "line 2 has 3 cells"),
        ("a.csv", 'id,caption\na,"rain\nb,wind\n', "line 2 is not valid CSV"),
        ("a.csv", "a,rain\n", "no header row"),
        ("a.csv", "id,caption,caption\na,b,c\n", "two columns named caption"),
        ("a.csv", "id,caption\n,rain\n", "line 2 has nothing for an id"),
        ("a.csv", "youtube_id,start_time,caption\nx,soon,rain\n", "start_time 'soon'"),
        ("a.jsonl", '{"id": 1, "caption": null}', "a.jsonl has None where text"),
        ("a.jsonl", '{"caption": "rain"}\n{}', "line 1 needs an id"),
        ("a.jsonl", '{"media": "a.wav", "error": "Empty."}', "an input that failed"),
        ("a.json", build_avsd_document(V=["__UNDISCLOSED__"]), "hides the answer to V_0"),
        ("a.json", build_avsd_document(V=[]), "dialogue 1 has no turns"),
        ("a.json", {"info": {}}, "'info' has {} where text"),
        ("a.xlsx", "", "ends in .json"),
    ],
)
def test_errors_name_their_cause(read_texts, name, content, message):
    with pytest.raises(FormatError, match=message):
        read_texts(name, content)


@given(st.lists(st.text("ab ,;\t\"'\n|é狗").map(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_any_caption_round_trips_through_csv_and_json_lines(read_texts, captions, delimiter):
    expected = {str(index): (caption,) for index, caption in enumerate(captions)}
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "caption"), *enumerate(captions)])
    assert read_texts("a.csv", table.getvalue()) == expected
    lines = (json.dumps({"id": i, "caption": caption}) for i, caption in enumerate(captions))
    assert read_texts("a.jsonl", "\n".join(lines)) == expected


KEYS = ["dialogs", "dialog", "answer", "question", "image_id", "annotations", "images", "caption"]
documents = st.recursive(
    st.none() | st.integers(0, 2) | st.just("a"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


@given(documents, st.sampled_from(["hypotheses", "references"]))
def test_any_json_gives_texts_or_a_one_line_error(read_texts, document, role):
    try:
        entries = read_texts("a.json", json.dumps(document), role)
    except FormatError as error:
        assert "\n" not in str(error)
    else:
        assert all(isinstance(text, str) for texts in entries.values() for text in texts)
