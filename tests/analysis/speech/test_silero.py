import subprocess

import pytest

from harken.analysis.speech.activity import SpeechDetector
from harken.errors import ModelError
from harken.media import RATE


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.003, 0), (0.1, 0.3)])
def test_detection_ignores_gain_and_dc_offset(example_sound, gain, offset):
    activity = SpeechDetector().detect_activity([gain * example_sound[: 5 * RATE] + offset])
    regions = activity.list_regions()
    assert (regions[0][0], regions[-1][1]) == pytest.approx((1.1, 3.1), abs=0.3)


def test_failed_download_names_the_offline_installation(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(
        subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 1)
    )
    with pytest.raises(ModelError, match="pip install --no-deps silero-vad=="):
        SpeechDetector()
    assert not list(tmp_path.glob("*.zip"))
