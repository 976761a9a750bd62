"""SPICE on the real tool. The first run downloads its parser."""

import csv
import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import harken
from harken.errors import FormatError, ModelError
from harken.metrics import fense_original, spice
from harken.metrics.downloads import RemoteFile, fetch_file, get_download_directory

requires_java = pytest.mark.skipif(not shutil.which("java"), reason="SPICE needs Java")

# A hypothesis, its references, and the F-score from `java -jar spice-1.0.jar` on Java 8.
OFFICIAL_SCORES = [
    ("A dog barks.", ["a dog barks"], 1.0),
    ("a red car passes", ["a red automobile is parked", "two cars are on a road"], 1 / 2),
    ("a man is riding a horse and a", ["a man rides a horse", "he sits on the grass"], 4 / 7),
    ("the café's door closes", ["a door slams in a café"], 1 / 2),
    ("a woman holds her baby", ["a lot of babies cry", "a woman holds a baby"], 2 / 3),
    ("", ["rain falls"], 0.0),
    ("rain falls", ["..."], 0.0),
]
HYPOTHESES, REFERENCES, EXPECTED_SCORES = zip(*OFFICIAL_SCORES, strict=True)


@requires_java
def test_scores_equal_the_official_tools_with_and_without_cached_parses(tmp_path, monkeypatch):
    monkeypatch.setattr(spice, "get_cache_directory", lambda: tmp_path)
    for should_parse in (True, False):
        stages = []
        with harken.progress.watching(lambda stage, _, stages=stages: stages.append(stage)):
            scores = harken.score(HYPOTHESES, REFERENCES, metrics="spice", per_item=True)
        assert [item.spice for item in scores.items] == pytest.approx(EXPECTED_SCORES, abs=1e-12)
        assert ("Parsing" in stages) == should_parse


@requires_java
def test_spider_fl_penalizes_the_mean_of_cider_and_spice(monkeypatch, caplog):
    monkeypatch.setattr(fense_original, "find_detector_file", lambda: None)
    systems = {"first": HYPOTHESES, "second": [texts[0] for texts in REFERENCES]}
    first, second = harken.score_systems(
        systems, REFERENCES, metrics="spider_fl", per_item=True
    ).values()
    assert list(first) == ["cider", "spice", "spider", "spider_fl"]
    assert first.spice == pytest.approx(sum(EXPECTED_SCORES) / len(EXPECTED_SCORES))
    assert first.spider == pytest.approx((first.cider + first.spice) / 2)
    assert second.spice > first.spice
    fluent, _, dangling, *_ = first.items
    assert fluent.spider_fl == fluent.spider > 0
    assert dangling.spider_fl == pytest.approx(dangling.spider / 10) and dangling.spider > 0
    assert "|spider_fl:harken-variant-" in first.signature and "harken setup fense" in caplog.text
    assert "SPIDEr-FL (Harken)" in harken.format_scores({"first": first}, "latex")


@requires_java
def test_scores_equal_the_published_values(data_directory):
    with (data_directory / "captions/published_scores/conette_audiocaps.csv").open() as file:
        rows = list(csv.DictReader(file))[:4]
    references = [[row[f"caption_{number}"] for number in range(1, 6)] for row in rows]
    hypotheses = [row["caption_predicted"] for row in rows]
    items = harken.score(hypotheses, references, metrics="spice", per_item=True).items
    assert [item.spice for item in items] == pytest.approx([float(row["spice"]) for row in rows])


@requires_java
def test_jvm_failure_raises_one_line_error(monkeypatch):
    monkeypatch.setattr(spice, "_BASE_HEAP_MEGABYTES", 16)
    with pytest.raises(ModelError, match=r"^SPICE failed.*OutOfMemoryError.*later\.$"):
        harken.set_up_metric("spice")


def test_missing_java_is_reported_before_any_download(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(ModelError, match="needs Java 8 or later"):
        harken.score(["a dog"], [["a dog"]], metrics="spice")
    assert not get_download_directory().exists()


def test_caption_over_the_word_limit_is_refused():
    with pytest.raises(FormatError, match="has 201 words, and SPICE's limit is 200"):
        harken.score(["dog " * 201], [["a dog"]], metrics="spice")


@pytest.fixture
def remote_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    (tmp_path / "tool.jar").write_bytes(b"classes")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/tool.jar"
        yield RemoteFile(url, hashlib.sha256(b"classes").hexdigest(), 1)
        server.shutdown()


def test_file_is_downloaded_only_if_missing_or_damaged(remote_file, tmp_path):
    fetch_file(remote_file).write_bytes(b"damaged")
    assert fetch_file(remote_file).read_bytes() == b"classes"
    (tmp_path / "tool.jar").unlink()
    assert fetch_file(remote_file) == tmp_path / "cache/downloads/tool.jar"


def test_failed_download_leaves_no_file(remote_file, tmp_path):
    (tmp_path / "tool.jar").write_bytes(b"altered")
    with pytest.raises(ModelError, match="does not have the SHA-256"):
        fetch_file(remote_file)
    (tmp_path / "tool.jar").unlink()
    with pytest.raises(ModelError, match=r"could not be downloaded.*copy that file into"):
        fetch_file(remote_file)
    assert not list(get_download_directory().iterdir())
