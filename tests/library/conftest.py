import shutil

import pytest
from PIL import Image, ImageDraw

from harken.library import index as index_module
from harken.library.parts import PartBuilder


@pytest.fixture(autouse=True)
def index_path(tmp_path, monkeypatch):
    """An empty index for each test. The analysis cache is shared, so that models seldom run."""
    monkeypatch.setenv("HARKEN_DATA_DIR", str(tmp_path / ".data"))
    monkeypatch.setattr("harken.files.TIMESTAMP_RESOLUTION_SECONDS", 0)
    return index_module.get_index_path()


@pytest.fixture
def library(tmp_path, example):
    (directory := tmp_path / "library").mkdir()
    shutil.copy(example, directory / "kitchen.mp4")
    (directory / "document.txt").touch()
    return directory


@pytest.fixture
def built_modalities(monkeypatch):
    """The modality of each part that is built from now on."""
    modalities, build_part = [], PartBuilder.build_part

    def record_modality(builder, modality):
        modalities.append(modality)
        return build_part(builder, modality)

    monkeypatch.setattr(PartBuilder, "build_part", record_modality)
    return modalities


@pytest.fixture
def write_subtitles():
    def write_file(path, *texts, encoding="utf-8"):
        """Cue i lasts from 4i to 4i + 3 s."""
        cues = (
            f"{i + 1}\n00:00:{4 * i:02},000 --> 00:00:{4 * i + 3:02},000\n{text}\n"
            for i, text in enumerate(texts)
        )
        path.write_text("\n".join(cues), encoding=encoding)
        return path

    return write_file


@pytest.fixture
def draw_slide():
    def draw_image(text, background="white"):
        image = Image.new("RGB", (480, 270), background)
        ImageDraw.Draw(image).text((30, 100), text, "black", font_size=36)
        return image

    return draw_image
