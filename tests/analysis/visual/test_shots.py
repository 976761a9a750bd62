from types import SimpleNamespace

from PIL import Image, ImageDraw

from harken.analysis.ocr.tracking import TextTracker
from harken.analysis.visual.shots import ShotEmbedder


def draw_lecture(second):
    """A swaying speaker for a minute, beside a title from 20 s to 40 s; then a blue screen."""
    image = Image.new("RGB", (416, 234), "white" if second < 60 else "blue")
    draw, left = ImageDraw.Draw(image), 350 + second % 3 * 4
    if second < 60:
        draw.polygon([(left + 30, 110), (left - 40, 234), (416, 234)], "grey")
    if 20 <= second < 40:
        draw.text((20, 40), "Budget 2031", "black", font_size=32)
    return image


def test_a_static_lecture_has_few_shots_and_a_cut_starts_one():
    shots = ShotEmbedder(SimpleNamespace(embed_image=lambda image: image))
    for second in range(120):
        shots.add_frame(second, lambda _, second=second: draw_lecture(second))
    assert shots.start_times == [0, 30, 60]


def test_text_is_recognised_once_and_keeps_its_span(assistant, monkeypatch):
    engine, read_images = assistant.models.analysers.ocr_engine.model, []
    read_image = engine.read_image
    monkeypatch.setattr(engine, "read_image", lambda *a: read_images.append(a) or read_image(*a))
    tracker = TextTracker(engine)
    for second in range(0, 80, 4):
        tracker.add_frame(second, lambda _, second=second: draw_lecture(second))
    assert tracker.get_paragraphs(80) == [(20, 40, "Budget 2031")] and len(read_images) == 1
