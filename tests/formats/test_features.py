import json

import numpy as np
import pytest

from harken.errors import FormatError
from harken.formats.features import (
    OFFICIAL_FEATURE_KIND,
    FeatureDirectory,
    FeatureKind,
    FeatureOrigin,
    initialize_feature_directory,
    read_origin,
    write_clip,
    write_origin,
)


def write_official_clip(directory, video, row_counts=(4, 7, 6), suffix=""):
    """Row i of each stream holds i, plus 100 for flow and 200 for rgb."""
    streams = zip(("vggish", "i3d_flow", "i3d_rgb"), (128, 2048, 2048), row_counts, strict=True)
    for index, (stream, width, count) in enumerate(streams):
        (directory / f"{stream}{suffix}").mkdir(exist_ok=True)
        values = np.arange(count, dtype="f4")[:, None].repeat(width, 1) + 100 * index
        np.save(directory / f"{stream}{suffix}" / f"{video}.npy", values)


def test_the_official_layout_is_read_as_in_the_published_systems(tmp_path):
    write_official_clip(tmp_path, "A")
    write_official_clip(tmp_path, "B", row_counts=(9, 3, 5), suffix="_testset")
    features = FeatureDirectory(tmp_path)
    assert features.kind == OFFICIAL_FEATURE_KIND
    assert features.validate_clips(["A", "B", "A"]) == {"A": 4, "B": 2}
    audio, video = features.load_clip("B")
    assert isinstance(audio, np.memmap)
    assert audio[:, 0].tolist() == [0, 1]
    assert video[:, [0, 2048]].tolist() == [[101, 201], [102, 202]]
    with pytest.raises(FormatError, match="holds VGGish and I3D features"):
        initialize_feature_directory(tmp_path, FeatureKind("custom", 2, 3))


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "truncated"),
        (lambda path: np.save(path, np.zeros((0, 128))), "is empty"),
        (lambda path: np.save(path, np.full((3, 128), np.nan)), "not finite"),
        (lambda path: np.save(path, np.full((3, 128), np.inf)), "not finite"),
        (lambda path: np.save(path, np.zeros((3, 127))), "not rows of 128"),
        (lambda path: np.save(path, np.zeros(128)), "not rows of 128"),
        (lambda path: np.save(path, np.array([{}]), allow_pickle=True), "not an array of numbers"),
    ],
)
def test_an_invalid_file_is_named(tmp_path, corrupt_file, message):
    for video in "AB":
        write_official_clip(tmp_path, video)
    corrupt_file(tmp_path / "vggish" / "B.npy")
    with pytest.raises(FormatError, match=f"vggish.B.npy .*{message}"):
        FeatureDirectory(tmp_path).validate_clips("AB")


def test_feature_paths_are_cached(tmp_path, monkeypatch):
    write_official_clip(tmp_path, "A")
    features = FeatureDirectory(tmp_path)
    features.validate_clips("A")
    monkeypatch.delattr(FeatureDirectory, "_search_path")
    assert len(features.load_clip("A")[0]) == 4


def test_an_extracted_directory_has_a_manifest_and_resolves_media_paths(tmp_path):
    with pytest.raises(FormatError, match="not a directory from"):
        FeatureDirectory(tmp_path)
    initialize_feature_directory(tmp_path, FeatureKind("custom", 2, 3))
    write_clip(tmp_path, "trip/day.1", (np.ones((2, 2)), np.ones((2, 3))))
    names = ["trip/day.1", "trip/day.1.mp4", "/home/videos/trip/day.1.mp4"]
    assert FeatureDirectory(tmp_path).validate_clips(names) == dict.fromkeys(names, 2)
    with pytest.raises(FormatError, match="holds custom features"):
        initialize_feature_directory(tmp_path, OFFICIAL_FEATURE_KIND)
    (tmp_path / "features.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(FormatError, match="newer Harken"):
        FeatureDirectory(tmp_path)


def test_features_that_another_program_wrote_are_not_replaced(tmp_path):
    write_clip(tmp_path, "a", (np.zeros((1, 3)), np.zeros((1, 2))))
    with pytest.raises(FormatError, match="not Harken's"):
        initialize_feature_directory(tmp_path, FeatureKind("toy", 3, 2))


def test_an_interrupted_write_does_not_mix_old_and_new_features(tmp_path):
    def yield_then_interrupt():
        yield np.ones((1, 3))
        raise KeyboardInterrupt

    initialize_feature_directory(tmp_path, FeatureKind("toy", 3, 2))
    write_clip(tmp_path, "a", (np.zeros((1, 3)), np.zeros((1, 2))))
    with pytest.raises(KeyboardInterrupt):
        write_clip(tmp_path, "a", yield_then_interrupt())
    with pytest.raises(FormatError, match="missing"):
        FeatureDirectory(tmp_path).validate_clips(["a"])


def test_origins_keep_the_keys_of_format_1(tmp_path):
    stored = {"path": "/videos/a.mp4", "sha256": "ab", "stamp": "cd", "track": 2}
    (tmp_path / "origins").mkdir()
    (tmp_path / "origins/a.json").write_text(json.dumps(stored))
    origin = read_origin(tmp_path, "a")
    assert origin == FeatureOrigin("/videos/a.mp4", "ab", file_signature="cd", track=2)
    write_origin(tmp_path, "b", origin)
    assert json.loads((tmp_path / "origins/b.json").read_text()) == stored


@pytest.mark.parametrize("content", ["", "[]", "null", "{}", '{"stamp": "cd"}'])
def test_a_malformed_origin_is_ignored(tmp_path, content):
    (tmp_path / "origins").mkdir()
    (tmp_path / "origins/a.json").write_text(content)
    assert read_origin(tmp_path, "a") is None
