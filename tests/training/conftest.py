import numpy as np
import pytest

from harken.media import RATE


@pytest.fixture
def synthetic_data_root(tmp_path, write_media_file):
    """A data directory whose `sounds/` has six noise clips labelled "rain", in separate groups."""
    (directory := tmp_path / "data" / "sounds").mkdir(parents=True)
    rows = ["file,set,label,group"]
    for index in range(6):
        noise = np.random.default_rng(index).normal(0, 0.1, 5 * RATE).astype("f4")
        write_media_file(f"data/sounds/{index}.wav", {0: noise}, audio="pcm_s16le")
        rows.append(f"{index}.wav,noise,rain,recording-{index}")
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory.parent
