"""Indexing speed of each modality, and of the visual index beside stock transformers.

PEER is the Python of benchmarks/peers/README.md. Decoding is counted on both sides, and loading
the models on neither.
"""

import json
import subprocess
import time
from pathlib import Path

import numpy as np

import harken
from benchmarks.common import PEER_DIRECTORY, create_parser, print_fraction
from benchmarks.library.accuracy import QUERIES
from harken.environment import get_thread_count
from harken.library.parts import PartBuilder
from harken.library.store import Part
from harken.library.vectors import compute_cosines
from harken.media import Media
from harken.runtime.hub import SIGLIP, fetch_model


def _build_parts(assistant: harken.Harken, files: list[Path], modality: str) -> list[Part]:
    embedder = assistant.models.embedder
    builders = (PartBuilder(assistant.open_recording(f), [modality], [], embedder) for f in files)
    return [builder.build_part(modality) for builder in builders]


def _print_speed(name: str, duration: float, wall: float, cpu: float) -> None:
    print(f"{name}: {duration / wall:.1f} times real time; {duration / cpu:.1f} for each core")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("peer", metavar="PEER")
    parser.add_argument("--step", type=int, default=10, help="use every Nth video; 1 for accuracy")
    parser.add_argument("--modalities", default="sound,speech,ocr,visual")
    args, assistant = parser.parse_args(), harken.Harken()
    files = sorted((args.data / "videos").glob("*.mp4"))[:: args.step]
    duration = sum(Media(file).duration for file in files)
    print(f"{len(files)} videos, {duration:.0f} s, {get_thread_count()} threads")
    example = Path(__file__).parents[2] / "examples" / "kitchen.mp4"
    for modality in dict.fromkeys([*args.modalities.replace("visual", "").split(","), "visual"]):
        if modality:
            _build_parts(assistant, [example], modality)
            wall, cpu = time.perf_counter(), time.process_time()
            parts = _build_parts(assistant, files, modality)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            _print_speed(modality, duration, wall, cpu)

    names = [file.name for file in files]
    targets = {query: file for kind, query, file in QUERIES if kind == "visual" and file in names}
    request = {"files": list(map(str, files)), "queries": list(targets)}
    command = [
        args.peer,
        PEER_DIRECTORY / "siglip.py",
        fetch_model(SIGLIP),
        str(get_thread_count()),
    ]
    peer = json.loads(subprocess.check_output(command, input=json.dumps(request), text=True))
    _print_speed(f"stock transformers ({peer['dtype']})", duration, peer["wall"], peer["cpu"])
    print(f"frames: {sum(len(part.entries) for part in parts)} and {peer['frame_count']}")
    print(f"speed-up: {peer['wall'] / wall:.2f}; in CPU time {peer['cpu'] / cpu:.2f}")
    vectors = [b"".join(entry.vector for entry in part.entries) for part in parts]
    embeddings = assistant.models.analysers.siglip_text_encoder.model.embed_texts(list(targets))
    best = [np.argmax([compute_cosines(v, query).max() for v in vectors]) for query in embeddings]
    for name, indices in (("Harken's frames alone", best), ("stock transformers", peer["best"])):
        pairs = zip(indices, targets.values(), strict=True)
        print_fraction(f"{name}, the right file first", [names[i] == file for i, file in pairs])


if __name__ == "__main__":
    main()
