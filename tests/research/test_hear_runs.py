"""Training, extraction, generation and grids from end to end, on a tiny MTN."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import harken
from harken.errors import FormatError, UsageError
from harken.formats.features import FeatureKind, initialize_feature_directory, write_clip
from harken.generators.dialogue import Decoding
from harken.hear.answering import HearGenerator
from harken.research.grid import GRID_DIRECTORY, Grid, _format_differences, read_grid_rows
from harken.training.hear.task import HearTask
from harken.training.loop import plan_steps
from harken.training.recipe import load_recipe

SOUNDS, COLOURS = ("a dog", "a bell", "rain"), ("red", "blue")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Clips of unequal lengths, whose answers can be predicted only from their features."""
    directory, rng = tmp_path_factory.mktemp("toy"), np.random.default_rng(0)
    initialize_feature_directory(directory / "features", FeatureKind("toy", 3, 2))
    for part, count in (("train", 30), ("valid", 6)):
        dialogs = []
        for n in range(count):
            noise = rng.normal(0, 0.1, (rng.integers(1, 9), 5))
            clip = (noise[:, :3] + np.eye(3)[n % 3], noise[:, 3:] + np.eye(2)[n % 2])
            write_clip(directory / "features", f"{part}{n}", clip)
            turns = [
                {"question": "what do you hear ?", "answer": f"i hear {SOUNDS[n % 3]} ."},
                {"question": "what colour is it ?", "answer": f"it is {COLOURS[n % 2]} ."},
            ]
            dialogs.append({"image_id": f"{part}{n}", "caption": "a clip .", "dialog": turns})
        (directory / f"{part}.json").write_text(json.dumps({"dialogs": dialogs}))
    return directory


def make_overrides(dataset, *extra):
    data = [f"data.{part}={dataset / part}.json" for part in ("train", "valid")]
    small = ["model.width=64", "model.blocks=1", "hear.gate=keywords", "train.batch_size=7"]
    return [*data, f"data.features={dataset / 'features'}", *small, *extra]


def make_command(*arguments, processes=1):
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    return [sys.executable, *launcher * (processes > 1), "-m", "harken", *map(str, arguments)]


def make_train_command(out, overrides, processes=1):
    sets = [f"--set={setting}" for setting in overrides]
    return make_command("train", "hear-mtn-cpu", *sets, "--out", out, processes=processes)


@pytest.fixture(scope="module")
def trained_run(dataset):
    overrides = make_overrides(
        dataset, "train.epochs=12", "train.validate_every=72", "hear.gate=estimator"
    )
    return harken.train("hear-mtn-cpu", overrides, out=dataset / "run")


def read_answers(path):
    return [[t["answer"] for t in d["dialog"]] for d in json.loads(path.read_text())["dialogs"]]


def test_generate_answers_from_features_in_challenge_format(dataset, trained_run, tmp_path):
    out, inputs = tmp_path / "out.json", {"features": dataset / "features"}
    summary = harken.generate(trained_run, dataset / "valid.json", out, turns="all", **inputs)
    expected = [[f"i hear {SOUNDS[n % 3]}.", f"it is {COLOURS[n % 2]}."] for n in range(6)]
    assert read_answers(out) == expected
    assert (summary.caption, summary.summary, summary.features) == (True, False, "toy")
    assert harken.score(out, dataset / "valid.json", turns="all").bleu_1 == pytest.approx(1)
    harken.generate(
        trained_run, dataset / "valid.json", out, checkpoint="last", overwrite=True, **inputs
    )
    assert read_answers(out) == [[f"i hear {SOUNDS[n % 3]} .", expected[n][1]] for n in range(6)]


def test_generate_overwrites_only_on_request_and_never_its_input(dataset, tmp_path):
    dialogs = shutil.copy(dataset / "valid.json", tmp_path / "valid.json")
    (tmp_path / "soft.json").symlink_to(dialogs)
    (tmp_path / "hard.json").hardlink_to(dialogs)
    for name in ("valid.json", "soft.json", "hard.json", "new/../valid.json"):
        with pytest.raises(UsageError, match="the file of dialogues"):
            harken.generate("unread", dialogs, tmp_path / name, overwrite=True)
    with pytest.raises(UsageError, match="already exists"):
        harken.generate("unread", dialogs, dataset / "train.json")


def test_successful_training_prints_no_leak_report(dataset, tmp_path):
    arguments = make_train_command(tmp_path / "run", make_overrides(dataset, "train.max_steps=1"))
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "leaked" not in process.stderr


def test_run_directory_contains_logs_and_estimator(trained_run):
    rows = [json.loads(line) for line in (trained_run / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [72, 144, 216]
    assert rows[-1]["reconstruction_loss"] < rows[-1]["bound_loss"]
    assert (trained_run / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert any((trained_run / "tensorboard").iterdir())
    assert (trained_run / "gate.safetensors").is_file()


def test_mismatched_feature_kind_is_rejected(dataset, trained_run, tmp_path):
    initialize_feature_directory(tmp_path, FeatureKind("other", 3, 2))
    for features, actual in ((tmp_path, "other"), (None, "no")):
        with pytest.raises(UsageError, match=f"trained on toy features, .* {actual} features"):
            harken.generate(
                trained_run, dataset / "valid.json", tmp_path / "out.json", features=features
            )


def test_invalid_feature_file_fails_before_training(dataset, tmp_path):
    shutil.copytree(dataset / "features", tmp_path / "features")
    np.save(tmp_path / "features" / "audio" / "valid5.npy", np.full((2, 3), np.nan))
    overrides = make_overrides(dataset, f"data.features={tmp_path / 'features'}")
    with pytest.raises(FormatError, match=r"valid5\.npy"):
        harken.train("hear-mtn-cpu", overrides, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_objectives_alternate_without_reducing_answer_steps(dataset):
    recipe = load_recipe("hear-mtn-cpu", make_overrides(dataset))
    base = load_recipe("hear-mtn-cpu", make_overrides(dataset, *read_grid_rows("table-3")["base"]))
    task = HearTask(recipe, torch.device("cpu"))
    hear_steps, base_steps = (
        plan_steps(t, recipe.train) for t in (task, HearTask(base, task.device))
    )
    assert [b[0].tolist() for _, b in hear_steps[::2]] == [b[0].tolist() for _, b in base_steps]
    task.prepare_dependencies(None)
    for step, is_answer_step in ((1, True), (2, False), (3, True)):
        task.zero_grad()
        task(np.arange(4), step=step, epoch=1).backward()
        assert (task.model.backbone.vocabulary.weight.grad is not None) == is_answer_step
        assert (task.reconstruction.predict[0].weight.grad is None) == is_answer_step
        assert task.model.backbone.fusion.weight.grad.any()


def test_killed_run_resumes_to_same_weights(dataset, tmp_path):
    overrides = make_overrides(
        dataset, "model.dropout=0.1", "train.validate_every=11", "train.accumulate=2"
    )
    overrides.append("train.epochs=3")
    with subprocess.Popen(make_train_command(tmp_path / "killed", overrides)) as process:
        state = tmp_path / "killed" / "resume.safetensors"
        while process.poll() is None and not (state.exists() and state.stat().st_size > 1e4):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert len((tmp_path / "killed" / "metrics.jsonl").read_text().splitlines()) < 3
    harken.train("hear-mtn-cpu", overrides, out=tmp_path / "killed", resume=True)
    harken.train("hear-mtn-cpu", overrides, out=tmp_path / "uninterrupted")
    for name in ("resume.safetensors", "dialogue.safetensors"):
        expected, killed = (load_file(tmp_path / run / name) for run in ("uninterrupted", "killed"))
        assert all(torch.equal(expected[key], killed[key]) for key in expected)


def test_two_processes_match_one_process(dataset, trained_run, tmp_path):
    # In fp32, since bf16 would round each process's sums differently.
    fp32 = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    overrides = make_overrides(
        dataset, "train.max_steps=6", "train.accumulate=2", "hear.bound_gradient=true"
    )
    for count in (1, 2):
        subprocess.run(
            make_train_command(tmp_path / str(count), overrides, count), check=True, env=fp32
        )
    single, distributed = (load_file(tmp_path / name / "resume.safetensors") for name in "12")
    assert single.keys() == distributed.keys()
    for name in (name for name in single if name.endswith("weight")):
        assert (single[name] - distributed[name]).norm() < 1e-3 * single[name].norm(), name
        moment = f"{name}/exp_avg"
        difference = (single[moment] - distributed[moment]).norm()
        assert difference <= 1e-2 * single[moment].norm() + 1e-7, name

    inputs = ["--model", trained_run, "--dialogs", dataset / "train.json"]
    inputs += ["--features", dataset / "features"]
    out = ("--turns", "all", "--out", tmp_path / "out.json")
    subprocess.run(make_command("generate", *inputs, *out, processes=2), check=True)
    assert [pair[0] for pair in read_answers(out[-1])] == [
        f"i hear {SOUNDS[n % 3]}." for n in range(30)
    ]


def test_paper_estimator_is_trained_first_and_stored(dataset, tmp_path, monkeypatch):
    from harken.runtime.hub import SENTENCE_ENCODER
    from harken.training.estimator import recipe

    small = [f"model.base={SENTENCE_ENCODER}", "train.learning_rate=3e-4", "train.batch_size=8"]
    monkeypatch.setattr(recipe, "load_recipe", lambda name, s: load_recipe(name, [*s, *small]))
    overrides = make_overrides(
        dataset, "hear.gate=estimator", "hear.estimator=paper", "train.epochs=1"
    )
    out = harken.train("hear-mtn-cpu", overrides, out=tmp_path)

    scorer = HearGenerator(out, torch.device("cpu")).scorer
    audio_score, shuffled_score, visual_score = scorer.compute_audio_scores(
        ["what do you hear?", "you hear? do what", "what colour is it?"]
    )
    assert audio_score > 0.5 > max(shuffled_score, visual_score)


def test_grid_writes_table_and_resumes(dataset, tmp_path):
    overrides = make_overrides(
        dataset, "train.epochs=12", "train.validate_every=999", "train.batch_size=10"
    )

    def run_grid(seeds):
        rows, metrics = read_grid_rows("figure-2"), ["exact", "cider"]
        return Grid(
            rows, "hear-mtn-cpu", overrides, seeds, [], metrics, Decoding(8)
        ).run_experiments(tmp_path)

    assert "±" not in run_grid([0])
    first = (tmp_path / "base" / "seed-0" / "resume.safetensors").stat().st_mtime_ns
    header, _, base, no_audio = (line.split(" | ") for line in run_grid([1]).splitlines())
    assert (tmp_path / "base" / "seed-0" / "resume.safetensors").stat().st_mtime_ns == first
    assert header[2] == "valid exact"
    assert float(base[2].split(" ± ")[0]) > 0.9 > 0.7 > float(no_audio[2].split(" ± ")[0])
    assert (tmp_path / "losses.png").exists()
    with pytest.raises(UsageError, match="report of other rows"):
        Grid(
            read_grid_rows("table-6"), "hear-mtn-cpu", overrides, [0], [], [], Decoding(8)
        ).run_experiments(tmp_path)
    (tmp_path / "base" / "seed-0-copy").mkdir()
    (tmp_path / "base" / "seed-0-copy" / "answers-valid.json").touch()
    overrides.append("model.width=128")
    with pytest.raises(UsageError, match=r"other settings: model\.width=64"):
        run_grid([2])


@pytest.mark.parametrize("backbone", ["t5", "gpt2", "mtn", "smolvlm"])
def test_packaged_grids_are_valid_for_packaged_recipes(backbone):
    data = ["data.train=a", "data.valid=b", "data.features=c", "train.max_steps=1"]
    for grid in GRID_DIRECTORY.glob("*.toml"):
        for recipe in (f"hear-{backbone}", f"hear-{backbone}-cpu"):
            rows = read_grid_rows(grid.stem)
            experiment = Grid(rows, recipe, data, [0], [Path("test")], [], Decoding())
            assert len({experiment._load_recipe(row, 0) for row in rows}) == len(rows)
    assert load_recipe(f"hear-{backbone}", data).model.context == ("caption", "summary")
    with pytest.raises(UsageError, match=r"data\.train is not set"):
        load_recipe(f"hear-{backbone}")


def test_extract_train_and_ask_end_to_end(tmp_path, write_media_file, make_tone):
    (tmp_path / "in").mkdir()
    noise = np.random.default_rng(0).normal(0, 0.1, 32000).astype("f4")
    sounds = {"a tone.": make_tone(2), "a hiss.": noise}
    rows = [
        {
            "media": str(write_media_file(f"in/{n}.mp4", {0: sound}, [0, 1])),
            "question": "What do you hear?",
        }
        | {"answer": answer}
        for n, (answer, sound) in enumerate([*sounds.items()] * 2)
    ]
    batch, features = tmp_path / "rows.jsonl", tmp_path / "features"
    batch.write_text("".join(json.dumps(row) + "\n" for row in rows))
    subprocess.run(
        make_command("extract", tmp_path / "in", "--out", features, processes=2), check=True
    )
    overrides = [f"data.train={batch}", f"data.valid={batch}", f"data.features={features}"]
    overrides += ["model.width=64", "model.blocks=1", "train.epochs=25", "train.validate_every=99"]
    model = harken.train("hear-mtn-cpu", overrides, out=tmp_path / "run")

    conversation = harken.Harken(model).chat(rows[1]["media"], start=1)
    sentences = list(conversation.stream("What do you hear?"))
    assert sentences == ["a hiss.", " This answer covers 0:01 to 0:02."]
    assert (conversation.last.frames, conversation.last.audio_score > 0.9) == ([1.44], True)
    ask_command = make_command("ask", "--batch", batch, "--model", model, processes=2)
    printed = subprocess.run(ask_command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    assert [(line["media"], line["answer"]) for line in map(json.loads, printed)] == [
        (row["media"], row["answer"]) for row in rows
    ]


def test_asking_checkpoint_with_other_feature_kind_is_rejected(trained_run, example):
    with pytest.raises(UsageError, match="trained on toy features"):
        harken.Harken(trained_run).ask(example, "What do you hear?")


def test_grid_regenerates_answers_only_when_test_features_change(dataset, tmp_path):
    features = shutil.copytree(dataset / "features", tmp_path / "features")
    overrides = make_overrides(dataset, f"data.features={features}", "data.valid=")
    overrides += ["train.epochs=12", "train.validate_every=999", "train.batch_size=10"]
    rows, test_paths = {"base": read_grid_rows("figure-2")["base"]}, [dataset / "valid.json"]
    grid = Grid(rows, "hear-mtn-cpu", overrides, [0], test_paths, ["exact"], Decoding(8))

    def compute_exact_match():
        grid.run_experiments(tmp_path / "grid")
        return json.loads((tmp_path / "grid" / "scores.jsonl").read_text())["value"]

    assert compute_exact_match() > 0.9
    (answer_path,) = (tmp_path / "grid").rglob("answers-*.json")
    mtime_ns = answer_path.stat().st_mtime_ns
    assert compute_exact_match() > 0.9 and answer_path.stat().st_mtime_ns == mtime_ns
    for path in features.glob("*/valid*.npy"):
        np.save(path, np.roll(np.load(path), 1, axis=1))
    assert compute_exact_match() < 0.1


def test_paper_tables_cover_three_backbones_without_recipe_option():
    data = ["data.train=a", "data.valid=b", "data.features=c"]
    grid = Grid(read_grid_rows("table-2"), None, data, [0], [], [], Decoding())
    recipes = [grid._load_recipe(row, 0) for row in grid.rows]
    assert [(recipe.model.backbone, recipe.hear.is_enabled) for recipe in recipes] == list(
        product(("mtn", "gpt2", "t5"), (False, True))
    )
    with pytest.raises(UsageError, match="names no recipe"):
        replace(grid, rows=read_grid_rows("table-1"))._load_recipe("sal", 0)


def test_differences_are_paired_by_seed():
    def make_runs(row, values):
        return {Path(row, f"seed-{seed}"): {("test", "exact"): v} for seed, v in values.items()}

    results = {
        "base": make_runs("base", {0: 0.1, 1: 0.5, 2: 0.8, 3: 0.9}),
        "hear": make_runs("hear", {2: 0.83, 0: 0.11, 1: 0.52, 4: 0.0}),
    }
    # The differences have a mean of 0.02 and a deviation of 0.01; t(0.975, 2) is 4.303.
    last_line = _format_differences(results, "base").splitlines()[-1]
    assert last_line == "| hear | 3 | +0.020 [-0.005, +0.045] |"


def test_grid_scores_hidden_answers_and_audio_questions(dataset, tmp_path):
    content = json.loads((dataset / "valid.json").read_text())
    for index, dialogue in enumerate(content["dialogs"]):
        dialogue["dialog"] = dialogue["dialog"][: 1 + index % 2]
    references = {
        "images": [
            {"name": f"{dialogue['image_id']}_{index % 2}", "id": index}
            for index, dialogue in enumerate(content["dialogs"])
        ],
        "annotations": [
            {"image_id": index, "caption": caption}
            for index, dialogue in enumerate(content["dialogs"])
            for caption in ("another wording", dialogue["dialog"][-1]["answer"])
        ],
    }
    for dialogue in content["dialogs"]:
        dialogue["dialog"][-1]["answer"] = "__UNDISCLOSED__"
    (test_path := tmp_path / "hidden.json").write_text(json.dumps(content))
    (reference_path := tmp_path / "refs.json").write_text(json.dumps(references))
    overrides = make_overrides(dataset, "train.epochs=12", "train.validate_every=999")
    rows = {"deaf": ["recipe=hear-mtn-cpu", *read_grid_rows("figure-2")["deaf"]]}
    grid = Grid(rows, None, overrides, [0], [test_path], ["rouge_l"], Decoding(8))
    grid = replace(grid, reference_paths=[reference_path], audio_questions=True)

    with pytest.raises(FormatError, match=r"hidden\.json"):
        replace(grid, reference_paths=[dataset / "train.json"]).run_experiments(tmp_path / "grid")
    assert not (tmp_path / "grid").exists()

    def read_scores(grid):
        grid.run_experiments(tmp_path / "grid")
        lines = (tmp_path / "grid" / "scores.jsonl").read_text().splitlines()
        return {line["test"]: line["value"] for line in map(json.loads, lines)}

    # Without audio, only the half of the questions that is about colour is answered correctly.
    all_turns = replace(grid, test_paths=[], reference_paths=[])
    for name, scores in (("hidden", read_scores(grid)), ("valid", read_scores(all_turns))):
        assert scores[f"{name}/gate"] == scores[f"{name}/keywords"] < 0.9
        assert scores[name] == pytest.approx((scores[f"{name}/gate"] + 1) / 2)
