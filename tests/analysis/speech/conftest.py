import shutil
import subprocess

import numpy as np
import pytest

from harken.media import Media


@pytest.fixture(scope="session")
def synthesize_speech():
    """Return 16 kHz samples of eSpeak NG reading `text`."""
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")

    def synthesize(text, voice="en-us"):
        command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", text]
        wave = subprocess.run(command, capture_output=True, check=True).stdout
        return np.concatenate(list(Media(wave, log_warnings=False).sound()))

    return synthesize
