import os
import subprocess
import sys

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import harken
from harken.analysis.ocr.layout import TextLine, merge_frames
from harken.analysis.spans import Span
from harken.analysis.visual.sampling import sample_time_grid, select_changed_times
from harken.media import Media
from harken.records import OcrText


def draw_slide(text, corner_level=255):
    image = Image.new("RGB", (320, 160), "white")
    ImageDraw.Draw(image).text((20, 60), text, "black", font_size=28)
    image.paste((corner_level,) * 3, (220, 0, 320, 50))
    return image


def write_slides(path, images):
    """Write a video that shows each image for one second."""
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 1, {"crf": "10"}, width=320, height=160)
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_image(image)))
        output.mux(stream.encode(None))
    return path


def make_line(text, top=0, left=0, confidence=0.99):
    return TextLine(text, confidence, left, top, left + 100, top + 20)


def test_brief_text_is_read_once_and_cached(assistant, tmp_path, empty_cache):
    texts = ["Budget 2031"] * 4 + ["Gate 47 closed"] + ["Budget 2031"] * 2 + ["Budget 2032", ""]
    path = write_slides(tmp_path / "slides.mp4", map(draw_slide, texts))
    expected = [OcrText(0, "Budget 2031"), OcrText(4, "Gate 47 closed"), OcrText(7, "Budget 2032")]
    recording = assistant.open_recording(path)
    assert recording.read_screen_text() == expected
    assert recording.select_span(Span(4.2, 5)).read_screen_text() == [OcrText(4.2, texts[4])]
    second_assistant = harken.Harken("256m")
    assert second_assistant.open_recording(path).read_screen_text() == expected
    assert "model" not in vars(second_assistant.models.analysers.ocr_engine)


@pytest.mark.parametrize("size", [(1, 1), (1500, 33), (64, 64)])
def test_image_without_text_gives_no_lines(assistant, tmp_path, size):
    Image.new("RGB", size, "grey").save(path := tmp_path / "blank.png")
    assert assistant.open_recording(path).read_screen_text() == []


def test_ocr_is_silent_offline_and_without_telemetry(tmp_path):
    draw_slide("Exit").save(path := tmp_path / "sign.png")
    script = f"""
import os, sys
from PIL import Image
from harken.analysis.ocr.engine import OcrEngine

def check_event(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo")
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.addaudithook(check_event)
images = [Image.open({str(path)!r}), Image.new("RGB", (64, 64))]
print([[line.text for line in lines] for lines in OcrEngine().read_images(images)])
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment
    )
    assert (result.stdout, result.stderr) == ("[['Exit'], []]\n", "")


def test_new_slide_outranks_larger_constant_motion(tmp_path):
    images = [draw_slide("One" if i < 23 else "Two", 255 * (i % 2)) for i in range(60)]
    media = Media(write_slides(tmp_path / "talk.mp4", images))
    assert select_changed_times(media, sample_time_grid(Span(0, 60), 1, 64), 2) == [0, 23]


def test_columns_form_separate_paragraphs():
    lines = [make_line("left top"), make_line("right", left=200), make_line("left bottom", top=22)]
    entries = merge_frames([(0, [*lines, make_line("footer", top=90)])])
    assert [entry.text for entry in entries] == ["left top left bottom", "right", "footer"]


def test_fragment_is_replaced_by_complete_reading():
    texts = ["lcome to the zo", "Welcome to the zoo", "Welcome to the"]
    frames = [(time, [make_line(text)]) for time, text in enumerate(texts)]
    assert merge_frames(frames) == [OcrText(0, "Welcome to the zoo")]


@given(st.lists(st.integers(0, 999), min_size=1, max_size=8, unique=True))
def test_texts_with_different_numbers_are_never_merged(numbers):
    texts = [f"The total for this quarter is {number}" for number in numbers]
    frames = [(time, [make_line(text)]) for time, text in enumerate(texts)]
    assert [entry.text for entry in merge_frames(frames)] == texts


@given(st.floats(0, 1e5), st.floats(0, 1e5))
def test_time_grid_is_bounded_and_inside_span(start, duration):
    times = sample_time_grid(Span(start, start + duration), 1, 64)
    assert (
        1 <= len(times) <= 65 and start - 1e-6 <= times[0] <= times[-1] <= start + duration + 1e-6
    )
