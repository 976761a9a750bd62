"""Finding enrolled sounds in the embeddings that the index holds, without opening any file."""

from collections.abc import Sequence

import numpy as np

from harken.analysis.sound.embedding import SEGMENT_DTYPE, SEGMENT_STEPS
from harken.analysis.sound.enrollment.prototypes import Prototype
from harken.analysis.time_steps import STEP_SECONDS
from harken.library.parts import RECORD_TYPES
from harken.library.store import IndexStore


def find_enrolled_records(
    store: IndexStore, part_id: int, prototypes: Sequence[Prototype], labels: Sequence[str]
) -> bytes:
    """Return a sound record for each run of the part's segments that matches a prototype."""
    segments = np.frombuffer(store.read_part_vectors(part_id), SEGMENT_DTYPE)
    segments, rows = segments[segments["step"].argsort()], []
    for prototype in prototypes:
        scores = prototype.score_vectors(segments["vector"])
        steps, scores = segments["step"][scores > 0], scores[scores > 0]
        boundaries = np.flatnonzero(np.diff(steps) > SEGMENT_STEPS) + 1
        for run in filter(len, np.split(np.arange(len(steps)), boundaries)):
            start, end = steps[run[0]], steps[run[-1]] + SEGMENT_STEPS
            label = labels.index(prototype.name)
            rows.append((start * STEP_SECONDS, end * STEP_SECONDS, label, scores[run].max()))
    return np.array(rows, RECORD_TYPES["sound"]).tobytes()
