import copy
import csv
import io
import json
import re
from dataclasses import asdict, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import harken
from harken.errors import FormatError, UsageError
from harken.formats.tables import escape_unprintable, unescape_cell

REFERENCES = {f"clip{index}": [f"word{index}"] for index in range(400)}
PERFECT = {key: texts[0] for key, texts in REFERENCES.items()}
HALF = {key: text if index % 2 else "wrong" for index, (key, text) in enumerate(PERFECT.items())}
NAMES = st.lists(
    st.sampled_from(
        [*"\\`*_[]()<>&|~$@#:%{}^=-+!,;\"'\n\x1bé a", "www.", "&amp;", "<b>", "http://a.b"]
    ),
    min_size=1,
).map("".join)


@pytest.fixture(scope="module")
def systems():
    outputs = {"perfect": PERFECT, "half": HALF}
    return harken.score_systems(outputs, REFERENCES, metrics="rouge", compare="perfect")


def test_scores_are_a_mapping_and_keep_their_item_list():
    scores = harken.score(HALF, REFERENCES, metrics="rouge,cider", per_item=True)
    expected = {"rouge_l": 0.5, "cider": scores.cider}
    assert dict(scores) == {**scores} == dict(scores.items()) == expected
    assert len(scores) == 2 and "meteor" not in scores and scores.get("count") is None
    assert [item["rouge_l"] for item in scores.items[:2]] == [0, 1]
    assert dict(scores.items[0].items()) == {"rouge_l": 0, "cider": 0}
    assert dict(replace(scores, cider=None).items()) == {"rouge_l": 0.5}
    assert dict(copy.deepcopy(scores).items()) == expected
    assert json.loads(json.dumps(asdict(scores)))["items"][1]["id"] == "clip1"
    assert dict(harken.score(HALF, REFERENCES, metrics="rouge").items()) == {"rouge_l": 0.5}


def test_pycocoevalcap_input_gives_the_same_scores(tmp_path):
    hypotheses = {key: [{"caption": text}] for key, text in HALF.items()}
    references = {
        key: [{"image_id": key, "id": 1, "caption": text}] for key, text in PERFECT.items()
    }
    (tmp_path / "res.json").write_text(json.dumps(hypotheses))
    (tmp_path / "gts.json").write_text(json.dumps(references))
    expected = harken.score(HALF, REFERENCES, metrics="rouge")
    assert harken.score(hypotheses, references, metrics="rouge") == expected
    assert harken.score(tmp_path / "res.json", tmp_path / "gts.json", metrics="rouge") == expected
    with pytest.raises(FormatError, match="where text should be"):
        harken.score({"clip0": [{"caption": None}]}, references, subset=True)


def test_subset_skips_only_names_that_are_cut_at_a_dot(caplog):
    references = {"a.wav": "one", "b.1.wav": "two", "b.2.wav": "three", "Int. Car.wav": "four"}
    hypotheses = {"a.wav": "one", "b.wav": "two", "Int.wav": "four"}
    scores = harken.score(hypotheses, references, metrics="rouge", subset=True)
    assert (scores.count, scores.rouge_l) == (1, 1)
    assert "Leaving out 2 ids ('b.wav', 'Int.wav')" in caplog.text
    with pytest.raises(FormatError, match=r"cut at a dot.*--subset"):
        harken.score(hypotheses, references)
    for invalid_hypotheses in (hypotheses | {"c.wav": "five"}, {"b.wav": "two"}):
        with pytest.raises(FormatError, match="same test set"):
            harken.score(invalid_hypotheses, references, subset=True)


def test_intervals_match_the_binomial_interval(systems):
    bounds = systems["half"].intervals["rouge_l"]
    assert (bounds.low, bounds.high) == pytest.approx((0.451, 0.549), abs=0.01)
    assert systems["perfect"].comparison is None
    alone = harken.score(HALF, REFERENCES, metrics="rouge", compare=PERFECT, intervals=True)
    assert systems["half"] == replace(alone, baseline="perfect")


def test_subset_scores_the_items_that_all_systems_have(caplog):
    outputs = {"all": HALF, "two": {"clip1": "word1", "clip3": "wrong"}}
    with pytest.raises(FormatError, match="--subset"):
        harken.score_systems(outputs, REFERENCES)
    results = harken.score_systems(outputs, REFERENCES, metrics="rouge", subset=True)
    assert [(scores.count, scores.rouge_l) for scores in results.values()] == [(2, 1), (2, 0.5)]
    assert "the 2 items that every system has" in caplog.text
    with pytest.raises(FormatError, match="no item in common"):
        harken.score_systems(outputs | {"one": {"clip0": "x"}}, REFERENCES, subset=True)


def test_files_are_named_by_the_shortest_distinct_path(tmp_path):
    paths = [tmp_path / name for name in ("a/out.json", "b/out.json", "b/other.json")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(HALF))

    def list_baselines(files, **options):
        results = harken.score_systems(files, REFERENCES, metrics="rouge", **options)
        return [(name, scores.baseline) for name, scores in results.items()]

    assert list_baselines(paths[:2]) == [("a/out.json", None), ("b/out.json", None)]
    assert list_baselines(paths[1:], compare=paths[2]) == [("out", "other"), ("other", None)]
    assert list_baselines(paths[1:2], compare=paths[2]) == [("other", None), ("out", "other")]
    for invalid_systems in (paths[:1] * 2, [], {}, [["a caption"]]):
        with pytest.raises(UsageError):
            list_baselines(invalid_systems)


def test_fix_compares_each_system_with_itself_before():
    references = [["a dog barks"], ["rain falls"]]
    results = harken.score_systems(
        {"rl": ["a dog barks and a", "rain falls"]}, references, metrics="rouge", fix=True
    )
    before, after = results["rl"], results["rl + fix"]
    assert (after.rouge_l, after.changed_count, after.baseline) == (1, 1, "rl")
    assert after.comparison["rouge_l"].difference == pytest.approx(1 - before.rouge_l)
    assert "| rl + fix (1 changed) | 2 | 1.000 [" in harken.format_scores(results, "markdown")


def test_tables_hold_scores_intervals_and_differences(systems):
    bounds, comparison = systems["half"].intervals["rouge_l"], systems["half"].comparison["rouge_l"]
    interval = f"[{bounds.low:.3f}, {bounds.high:.3f}]"
    text, markdown, latex, table = (
        harken.format_scores(systems, name) for name in ("text", "markdown", "latex", "csv")
    )
    assert f"half 400 0.500 95% interval {interval} difference" in " ".join(text.split())
    assert f"| half | 400 | 0.500 {interval} |\n| difference from perfect |  | -0.500 [" in markdown
    assert f"half & 400 & 0.500 \\\\\n &  & \\scriptsize {interval} \\\\" in latex
    assert "& $-0.500$ \\\\" in latex
    perfect, half = csv.DictReader(io.StringIO(table))
    assert (half["baseline"], half["rouge_l_difference"]) == ("perfect", "-0.5")
    assert float(half["rouge_l_difference_low"]) == comparison.low
    assert float(half["rouge_l_high"]) == bounds.high and perfect["rouge_l_p_value"] == ""
    assert all(systems["half"].signature in output for output in (text, markdown, latex, table))
    with pytest.raises(UsageError, match="'html'"):
        harken.format_scores(systems, "html")


@given(NAMES)
def test_names_stay_text_in_markdown(systems, name):
    table = harken.format_scores({name: systems["perfect"]}, "markdown")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(table)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for child in cells[3]} <= {"text"} and cells[4][0].content == "400"
    assert "".join(child.content for child in cells[3]) == escape_unprintable(name).strip()


@given(NAMES)
def test_names_stay_text_in_csv(systems, name):
    table = harken.format_scores({name: systems["perfect"]}, "csv")
    (row,) = csv.DictReader(io.StringIO(table))
    assert unescape_cell(row["system"]) == name and not row["system"].startswith((*"=+-@",))


@given(NAMES)
def test_names_stay_text_in_latex(systems, name):
    lines = harken.format_scores({name: systems["perfect"]}, "latex").splitlines()
    label = lines[lines.index(r"\midrule") + 1].removesuffix(r" & 400 & 1.000 \\")
    unescaped = re.sub(r"\\text[a-z]+\{\}|\\[#$%&_{}]|\{[\[*]?\}", "x", label)
    assert not re.search(r"[\\#$%&_{}~^<>|`\[*]|--", unescaped)
