import json

import numpy as np
import pytest
import torch

import harken
from harken.analysis.sound.labels import load_labels
from harken.captioning.grounding import parse_phases
from harken.captioning.vocabulary import END
from harken.errors import FormatError, UsageError
from harken.media import RATE
from harken.training.captioner.composition import (
    SceneComposer,
    ScenePool,
    is_detectable,
    read_audiocaps,
)
from harken.training.captioner.datasets import CaptionDataset, find_captioned_files
from harken.training.captioner.task import CaptionerTask
from harken.training.loop import run_training
from harken.training.recipe import load_recipe

SMALL_MODEL = ["model.width=32", "model.steps=4", "model.least_count=1", "model.dropout=0"]
CAPTIONS = {"speech": "a man speaks", "alarm": "an alarm, and it rings"}
AUDIOCAPS_HEADER = "audiocap_id,youtube_id,start_time,caption\n"


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def write_clip(tmp_path, write_media_file, example_sound):
    def write_excerpt(name, sound):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        start = {"speech": 0, "alarm": 6}[sound] * RATE
        samples = example_sound[start : start + 4 * RATE]
        return write_media_file(name, {0: samples}, audio="pcm_s16le")

    return write_excerpt


def write_audiocaps(root, write_clip):
    table = f"{AUDIOCAPS_HEADER}1,-aaaaaaaaaa,30,{CAPTIONS['speech']}\n"
    table += f'2,bbbbbbbbbb_,0,"{CAPTIONS["alarm"]}"\n'
    write_clip("set/train/Y-aaaaaaaaaa.wav", "speech")
    write_clip("set/train/bbbbbbbbbb__0.wav", "alarm")
    (root / "train" / "corrupt.wav").write_text("not audio")
    (root / "dataset").mkdir()
    (root / "dataset/train.csv").write_text(f"{table}3,missing,0,a cat\n4,corrupt,0,a cat\n")
    (root / "dataset/val.csv").write_text(table)


def write_clotho(root, write_clip):
    for split in ("development", "validation"):
        rows = ["file_name," + ",".join(f"caption_{number}" for number in range(1, 6))]
        for sound, caption in CAPTIONS.items():
            write_clip(f"set/{split}/ {sound} 1.2.wav", sound)
            rows.append(f" {sound} 1.2.wav" + f',"{caption.capitalize()}."' * 5)
        (root / f"clotho_captions_{split}.csv").write_text("\r\n".join(rows))


def write_caption_tables(root, rows):
    (directory := root / "captions" / "audiocaps").mkdir(parents=True)
    for split in ("train", "val"):
        (directory / f"{split}.csv").write_text(AUDIOCAPS_HEADER + rows)


@pytest.mark.parametrize(
    ("source", "write_dataset"), [("audiocaps", write_audiocaps), ("clotho", write_clotho)]
)
def test_both_stages_train_on_the_official_layout(
    source, write_dataset, tmp_path, write_clip, assistant, monkeypatch
):
    analysers = assistant.models.analysers
    monkeypatch.setattr(
        "harken.training.captioner.task.load_sound_classifier",
        lambda *_: analysers.sound_classifier.model,
    )
    write_dataset(tmp_path / "set", write_clip)
    settings = [f"data.root={tmp_path / 'set'}", *SMALL_MODEL, "train.max_steps=2"]
    settings += ["cross_entropy.epochs=50", "cross_entropy.learning_rate=0.01"]
    run = harken.train(f"captioner-{source}", settings, out=tmp_path / "run")
    for stage_directory in (run, run / "captioner"):
        trained = harken.Harken(model=stage_directory)
        trained.models.analysers = analysers
        for sound, caption in CAPTIONS.items():
            result = trained.caption(write_clip(f"{sound}.wav", sound), corrected=False)
            assert result.caption == f"{caption.capitalize()}."


def test_duplicate_filenames_resolve_within_split(tmp_path, write_clip):
    write_clotho(tmp_path / "set", write_clip)
    files = find_captioned_files(tmp_path / "set", "validation", "clotho_captions_validation.csv")
    assert [file.parent.name for file in files] == ["validation"] * 2


def test_invalid_data_root_error_names_the_cause(tmp_path):
    with pytest.raises(UsageError, match=r"data\.root"):
        harken.train("captioner", out=tmp_path / "run")
    with pytest.raises(FormatError, match=r"no train\.csv"):
        find_captioned_files(tmp_path, "train", "train.csv")
    (tmp_path / "train.csv").write_text(f"{AUDIOCAPS_HEADER}1,a,0,rain\n")
    with pytest.raises(FormatError, match="no sound file"):
        find_captioned_files(tmp_path, "train", "train.csv")


def test_self_critical_training_increases_cider(tmp_path):
    """Cross-entropy favours the more frequent caption, but only the other matches references."""
    captions = ["a dog barks"] * 3 + ["a puppy yaps"] * 2 + ["rain falls"] * 3
    references = [["a puppy yaps"]] * 5 + [["rain falls"]] * 3
    scores = np.eye(2, dtype="f4")[[0] * 5 + [1] * 3, None].repeat(4, axis=1)
    dataset = CaptionDataset(["dog", "rain"], captions, references, lambda batch, _: scores[batch])

    def build_task(recipe, device):
        return CaptionerTask(recipe, dataset, dataset)

    def measure_cider(name, *settings):
        recipe = load_recipe(name, [*SMALL_MODEL, "train.epochs=40", *settings])
        run_training(recipe, tmp_path / name, build_task=build_task)
        return json.loads((tmp_path / name / "metrics.jsonl").read_text().splitlines()[-1])["cider"]

    baseline = measure_cider("captioner", "train.learning_rate=0.02")
    start_from = f"model.start_from={tmp_path / 'captioner'}"
    reinforced = measure_cider("captioner-reinforced", start_from, "train.learning_rate=0.003")
    assert reinforced > 2 * baseline > 0
    with pytest.raises(UsageError, match="other steps"):
        measure_cider("captioner-clotho", start_from, "model.steps=5")


@pytest.mark.parametrize("name", ["captioner-audiocaps", "captioner-clotho"])
def test_reward_gradients_reach_every_parameter_but_no_masked_token(name):
    captions, scores = ["a dog barks", "rain falls"], np.eye(2, dtype="f4")[:, None]
    references = [[caption] for caption in captions]
    dataset = CaptionDataset(["dog", "rain"], captions, references, lambda batch, _: scores[batch])
    torch.manual_seed(0)
    task = CaptionerTask(load_recipe(name, [*SMALL_MODEL, "model.dropout=0.5"]), dataset, dataset)
    with torch.autocast("cpu"):
        task(np.array([0, 1] * 4), step=1, epoch=1).backward()
    assert all(parameter.grad is not None for parameter in task.parameters())
    assert task.network.predict[1].bias.grad.nonzero().flatten().tolist() == [END, 4, 5, 6, 7, 8]


def test_composed_scene_has_the_claimed_labels_in_order():
    labels, sounds = list(load_labels()), ["bark", "rain", "piano"]
    targets = np.array([[name == sound for name in labels] for sound in sounds * 70], "f4")
    pool = ScenePool(labels, 0.9 * targets[:, None].repeat(10, axis=1), targets)
    composer, phases = (
        SceneComposer(pool, is_noisy=False),
        parse_phases("a dog barks followed by rain"),
    )
    scenes = composer.compose_scores([phases] * 50, np.random.default_rng(0))
    active_labels = {labels[column] for column in np.flatnonzero(scenes.any((0, 1)))}
    assert active_labels == {"bark", "dog", "animal", "rain", "water"}
    bark, rain = (scenes[..., composer.columns[name]].mean(0) for name in ("bark", "rain"))
    assert bark[0] > 0.8 > 0.3 > bark[-1] and rain[-1] > 0.8 > 0.3 > rain[0]
    assert composer.can_compose(phases) and not composer.can_compose(parse_phases("a cat meows"))


def test_captions_of_test_videos_are_excluded(tmp_path):
    write_caption_tables(tmp_path, "1,a,0,Rain falls\n2,b,30,A dog barks\n3,c,0,A cat meows\n")
    test_tables = load_recipe("captioner").data.test_tables
    for table, source_id in zip(test_tables, ("b@30-40", "c"), strict=True):
        (tmp_path / table).parent.mkdir()
        (tmp_path / table).write_text(f"file,source_id\nclip.wav,{source_id}\n")
    assert len(read_audiocaps(tmp_path, "train", [])) == 3
    assert read_audiocaps(tmp_path, "train", test_tables) == [("Rain falls",)]


def test_audiocaps_loses_its_test_clips_and_few_other_captions(data_directory):
    clips = read_audiocaps(data_directory, "train", load_recipe("captioner").data.test_tables)
    assert len(read_audiocaps(data_directory, "train", [])) - len(clips) >= 27
    assert np.mean([is_detectable(texts[0]) for texts in clips[::50]]) > 0.85


def test_shipped_recipe_trains_on_detectable_captions(tmp_path, synthetic_data_root, monkeypatch):
    monkeypatch.setattr("harken.training.sound_classifier.clips.make_synthetic_clips", list)
    write_caption_tables(synthetic_data_root, "1,a,0,Rain falls\n2,b,0,A yawn\n")
    settings = [f"data.root={synthetic_data_root}", "data.test_tables=[]", "data.plain_captions=0"]
    settings += ["data.wild=[]", "data.soft_labels=", "data.valid_share=0.5", *SMALL_MODEL]
    settings += ["data.scenes=2", "data.rough_scenes=0", "data.valid_scenes=2"]
    run = harken.train("captioner", [*settings, "train.max_steps=1"], out=tmp_path / "run")
    assert harken.Harken(model=run).models.captioner.vocabulary.words[4:] == ["falls", "rain"]
