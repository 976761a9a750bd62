"""Twenty kills of `harken index` at random moments, while another connection reads the index.

The files are tiny videos with subtitles, so that much of the time is spent writing.
"""

import argparse
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np

import harken
from benchmarks.common import print_fraction
from harken.library.store import get_index_path

_FILE_COUNT, _CUE_COUNT, _KILL_COUNT = 300, 5, 20


def _write_files(directory: Path) -> None:
    for number in range(_FILE_COUNT):
        with av.open(directory / f"{number}.mkv", "w") as output:
            stream = output.add_stream("ffv1", 1, width=16, height=16)
            for level in divmod(number, 100):
                pixels = np.full((16, 16, 3), 2 * level, np.uint8)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            output.mux(stream.encode(None))
        cues = (f"00:00:0{n},000 --> 00:00:0{n},900\nparcel {number}\n" for n in range(_CUE_COUNT))
        (directory / f"{number}.srt").write_text("\n".join(cues))


def _read_finished_parts() -> set[int]:
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(get_index_path())) as database:
        return {id for (id,) in database.execute("SELECT id FROM parts WHERE modality = 'speech'")}
    return set()


def _is_consistent() -> bool:
    """Return whether SQLite's checks, which cover FTS5, pass, and every part is complete."""
    with closing(sqlite3.connect(get_index_path())) as database:
        counts = [
            database.execute(f"SELECT count(*) FROM {t}").fetchone()[0]
            for t in ("entries", "words")
        ]
        return (
            database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            and not database.execute("PRAGMA foreign_key_check").fetchall()
            and counts == 2 * [_CUE_COUNT * len(_read_finished_parts())]
        )


def main() -> None:
    """Parse the arguments, run, and print the results."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    generator, outcomes = random.Random(0), []
    with tempfile.TemporaryDirectory() as directory:
        _write_files(Path(directory))
        command = [sys.executable, "-m", "harken", "index", directory, "--no-visual"]
        for _ in range(_KILL_COUNT):
            previous_parts = _read_finished_parts()
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                while _read_finished_parts() == previous_parts and process.poll() is None:
                    time.sleep(0.02)
                time.sleep(generator.uniform(0, 0.1))
                finished_parts = _read_finished_parts()
                process.kill()
            assert process.returncode < 0, "The run ended before it was killed."
            is_retained = previous_parts | finished_parts <= _read_finished_parts()
            outcomes.append(is_retained and _is_consistent())
        print_fraction("kills that lost no finished file and corrupted nothing", outcomes)
        print(f"finished by the killed runs: {len(_read_finished_parts())}")
        print(f"the last run: {harken.index(directory, visual=False)}")
        results = (
            harken.find(directory, f'"parcel {n}"', 1, visual=False) for n in range(_FILE_COUNT)
        )
        names = [Path(moments[0].media).stem for moments in results]
        print_fraction("files found", [name == str(n) for n, name in enumerate(names)])


if __name__ == "__main__":
    main()
