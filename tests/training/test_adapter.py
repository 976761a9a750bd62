from PIL import Image, ImageDraw

import harken


def test_trained_adapter_answers(tmp_path, synthetic_data_root, example, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path / "cache"))
    (directory := synthetic_data_root / "pictures").mkdir()
    rows = ["file,set,labels,complete"]
    for label, colour in (("ball", "blue"), ("orange", "orange")):
        image = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(image).circle((32, 32), 20, colour)
        image.save(directory / f"{label}.png")
        rows.append(f"{label}.png,drawings,{label},1")
    (directory / "pictures.csv").write_text("\n".join(rows))
    settings = [f"data.root={synthetic_data_root}", "data.wild=[]", "data.scenes=4"]
    settings += ["data.dialogues=30", "data.pictures=2", "data.valid_dialogues=1"]
    run = harken.train("adapter-256m", [*settings, "train.max_steps=2"], out=tmp_path / "run")
    assert "red" in harken.Harken(model=run).ask(example, "What colour is the house?").answer
