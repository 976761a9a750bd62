import numpy as np

from harken.analysis.spans import Span, sample_frame_times
from harken.analysis.visual.encoder import select_frames
from harken.media import Media


def select_default_frames(path):
    media = Media(path)
    return select_frames(media, sample_frame_times([Span(0, media.duration)]))


def test_static_video_has_one_selected_frame(example):
    assert len(select_default_frames(example)) == 1


def test_selected_frames_span_a_changing_video(write_media_file):
    path = write_media_file("a.mp4", times=np.arange(60.0))
    times = [frame.time for frame in select_default_frames(path)]
    assert len(times) == 6
    assert times[0] < 10 and times[-1] >= 50
