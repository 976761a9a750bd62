"""Recognition of five enrolled sounds, from three clips each, on ESC-50's fold 5.

DATA is a checkout of github.com/karolpiczak/ESC-50. Each seeded trial enrols five random classes.
A clip cut from the same recording as an example is not tested.
"""

from collections import defaultdict
from random import Random

import numpy as np

from benchmarks.common import create_parser, print_fraction, read_csv, read_samples
from harken.analysis.sound.detection import classify_windows
from harken.analysis.sound.enrollment.prototypes import Prototype, average_segments
from harken.analysis.sound.enrollment.registry import find_outlier
from harken.analysis.sound.loading import load_sound_classifier

TRIAL_COUNT, SOUND_COUNT, EXAMPLE_COUNT = 200, 5, 3


def main() -> None:
    """Print how often an enrolled sound is found, is mistakenly found, and is refused."""
    data = create_parser(__doc__, model=False).parse_args().data
    classifier, rng = load_sound_classifier(None, "cpu"), Random(0)
    rows = [row for row in read_csv(data / "meta" / "esc50.csv") if row["fold"] == "5"]
    recordings = defaultdict(lambda: defaultdict(list))
    for row in rows:
        samples = read_samples(data / "audio" / row["filename"])
        row["segments"] = classify_windows([samples], classifier).segments
        recordings[row["category"]][row["src_file"]].append(row)
    names = sorted(name for name in recordings if len(recordings[name]) > EXAMPLE_COUNT)
    recognised, mistaken, refused = [], [], []
    for _ in range(TRIAL_COUNT):
        prototypes, used_sources = {}, set()
        for name in rng.sample(names, SOUND_COUNT):
            sources = rng.sample(sorted(recordings[name]), EXAMPLE_COUNT)
            examples = [rng.choice(recordings[name][source])["segments"] for source in sources]
            prototypes[name] = Prototype(name, np.stack(list(map(average_segments, examples))))
            refused.append(find_outlier(prototypes[name]) is not None)
            used_sources.update(sources)
        for row in (row for row in rows if row["src_file"] not in used_sources):
            vectors = row["segments"]["vector"]
            found = [name for name in prototypes if prototypes[name].score_vectors(vectors).any()]
            if row["category"] in prototypes:
                recognised.append(row["category"] in found)
            else:
                mistaken.append(bool(found))
    print(f"{len(names)} classes have more than {EXAMPLE_COUNT} recordings")
    print_fraction("other recordings recognised", recognised)
    print_fraction("other sounds mistaken for one of the five", mistaken)
    print_fraction("enrolments that would be refused as contradictory", refused)


if __name__ == "__main__":
    main()
