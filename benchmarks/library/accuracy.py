"""Visual, on-screen-text and absent queries over the test videos.

The queries in `data/library_queries.tsv` are model-labelled, and were fixed before any tuning.
"""

from collections import defaultdict
from pathlib import Path

import harken
from benchmarks.common import BENCHMARK_DIRECTORY, add_index_option, create_parser, print_fraction
from harken.analysis.sound.labels import read_tsv_rows
from harken.analysis.spans import FULL_SPAN
from harken.library.parts import compute_fingerprint
from harken.library.store import IndexStore, get_index_path
from harken.library.vectors import compute_cosines

QUERIES = read_tsv_rows(BENCHMARK_DIRECTORY / "data" / "library_queries.tsv")


def _rank_frames(directory: Path) -> list[bool]:
    """Return whether the nearest indexed frame is in the right file, for each visual query."""
    analysers, vectors = harken.Harken().models.analysers, {}
    fingerprint = compute_fingerprint("visual", analysers, None, FULL_SPAN)
    with IndexStore(get_index_path()) as store:
        for path, row in store.read_files(str(directory)).items():
            part_id, _ = store.read_parts([row.sha256])[row.sha256, "visual", fingerprint, ""]
            vectors[Path(path).name] = store.read_part_vectors(part_id)
    targets = {query: file for kind, query, file in QUERIES if kind == "visual"}
    embeddings = analysers.siglip_text_encoder.model.embed_texts(list(targets))
    return [
        file == max(vectors, key=lambda name: compute_cosines(vectors[name], embedding).max())
        for embedding, file in zip(embeddings, targets.values(), strict=True)
    ]


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    add_index_option(parser)
    parser.add_argument("--no-speech", action="store_true")
    args = parser.parse_args()
    directory, outcomes = args.data / "videos", defaultdict(list)
    for kind, query, file in QUERIES:
        moments = harken.find(
            directory, query, 1, speech=not args.no_speech, on_warning=lambda _: None
        )
        is_confident = bool(moments) and not moments[0].low_confidence
        if kind == "absent":
            outcomes["absent: no confident result"].append(is_correct := not is_confident)
        else:
            is_correct = bool(moments) and moments[0].media == str(directory / file)
            outcomes[f"{kind}: the right file is first"].append(is_correct)
            outcomes[f"{kind}: first and confident"].append(is_correct and is_confident)
        if not is_correct:
            print(f"  {kind} {query!r}: {moments}")
    outcomes["visual, by frames alone: the right file is first"] = _rank_frames(directory)
    for name, values in outcomes.items():
        print_fraction(name, values)


if __name__ == "__main__":
    main()
