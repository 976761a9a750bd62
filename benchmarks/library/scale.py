"""Query time, memory and recall at 100 and 1,000 hours, and the check of 10,000 unchanged files.

Each synthetic file lasts an hour, and repeats the test videos' real entries. A vector is perturbed
by the difference of two other real ones, so that copies differ as shots of one subject do. Recall
is the fraction of the ten nearest frames, by an exhaustive search, that the index retrieves.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import cache
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

import harken
from benchmarks.common import add_index_option, create_parser, print_fraction, time_process
from benchmarks.library.accuracy import QUERIES
from harken.analysis.sound.detection import _MIN_CANDIDATE_SCORE
from harken.analysis.spans import FULL_SPAN
from harken.files import get_file_signature
from harken.library import store as store_module
from harken.library.parts import RECORD_TYPES, compute_fingerprint
from harken.library.retrieval import Retriever
from harken.library.store import Entry, FileRow, IndexStore, Part, PartKey, get_index_path
from harken.library.tables import Table
from harken.library.vectors import pack_signs, quantize_vectors
from harken.media import Media
from harken.vectors import normalize_rows

_TARGETS = {query: file for kind, query, file in QUERIES if kind == "visual"}
_OTHER_QUERIES = {
    "sound": ["a dog barking", "a man speaking", "music playing", "thunder rumbling"],
    "words": ["Husqvarna", "someone mentions the water", '"you know"', "Zbigniew"],
    "compound": ["a dog barking on a beach", "music without singing", "anything but a dog"],
}
_PERTURBATION_WEIGHT = 0.5  # A frame's copy has a cosine of about 0.9 with it.
_RECALL_COUNT = 10
type Parts = dict[str, tuple[np.ndarray, list[Entry]]]


def _read_videos(assistant: harken.Harken, directory: Path, fingerprints: dict) -> dict:
    """Return the duration and the parts of each test video, by name."""
    assistant.index(directory)
    videos = {}
    with IndexStore(get_index_path()) as store:
        for path, row in store.read_files(str(directory)).items():
            stored_parts, parts = store.read_parts([row.sha256]), {}
            for modality, fingerprint in fingerprints.items():
                part_id, _ = stored_parts[row.sha256, modality, fingerprint, ""]
                first_id, data = store.read_part_data(part_id)
                records = np.frombuffer(data, RECORD_TYPES[modality])
                entry_count = 0 if modality == "sound" else len(records)
                parts[modality] = (
                    records,
                    [store.read_entry(first_id + n) for n in range(entry_count)],
                )
            videos[Path(path).name] = Media(path).duration, parts
    return videos


def _join_videos(videos: list[tuple[float, Parts]]) -> Parts:
    """Return the parts of an hour that repeats `videos`."""
    records, entries = ({modality: [] for modality in RECORD_TYPES} for _ in range(2))
    offset = 0.0
    for duration, parts in cycle(videos):
        if offset >= 3600:
            break
        for modality, (video_records, video_entries) in parts.items():
            records[modality].append(shifted_records := video_records.copy())
            shifted_records["start"] += offset
            shifted_records["end"] += offset
            entries[modality] += video_entries
        offset += duration
    parts = {m: (np.concatenate(records[m]), entries[m]) for m in records}
    # A file has faint events only for labels that have no other, so an hour has almost none.
    events = parts["sound"][0]
    return parts | {"sound": (events[events["score"] >= _MIN_CANDIDATE_SCORE], [])}


def _perturb_vectors(parts: Parts, generator: np.random.Generator) -> Parts:
    perturbed_parts = dict(parts)
    for modality, (records, entries) in parts.items():
        if entries:
            vectors = np.frombuffer(b"".join(entry.vector for entry in entries), np.int8)
            vectors = normalize_rows(vectors.reshape(len(entries), -1))
            first, second = (vectors[generator.permutation(len(vectors))] for _ in range(2))
            vectors = quantize_vectors(vectors + _PERTURBATION_WEIGHT * (first - second))
            records = records.copy()
            records["code"] = pack_signs(vectors)
            entries = [Entry(v.tobytes(), *e[1:]) for v, e in zip(vectors, entries, strict=True)]
            perturbed_parts[modality] = records, entries
    return perturbed_parts


def _build_library(directory: Path, files: Iterable[tuple[str, Parts]], fingerprints: dict) -> None:
    """Write an index in `directory`, and a placeholder for each of `files` in its `media`."""
    os.environ["HARKEN_DATA_DIR"] = str(directory)
    tokenize_text = cache(store_module.tokenize_text)  # The texts repeat.
    with (
        IndexStore(get_index_path()) as store,
        patch.object(store_module, "tokenize_text", tokenize_text),
    ):
        store._query("PRAGMA synchronous = OFF")
        for name, parts in files:
            (path := directory / "media" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(name)
            signature = ":".join(map(str, get_file_signature(path)))
            store.write_file(str(path), FileRow(signature, name, "", b"/"))
            for modality, (records, entries) in parts.items():
                key = PartKey(name, modality, fingerprints[modality])
                store.write_part(key, Part(records.tobytes(), entries))


def _time_call(function: Callable, *arguments: object) -> tuple[float, float, object]:
    """Return the wall seconds, the CPU seconds and the result of a call."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu, result


def _measure_recall(embeddings: np.ndarray) -> None:
    """Print the recall of frames in the current index, for the queries' `embeddings`."""
    with IndexStore(get_index_path()) as store:
        parts = store.read_parts(row.sha256 for row in store.read_files().values())
        part_ids = [part_id for key, (part_id, _) in parts.items() if key[1] == "visual"]
        blocks = (np.frombuffer(store.read_part_vectors(id), np.int8) for id in part_ids)
        width = embeddings.shape[1]
        cosines = np.hstack([embeddings @ normalize_rows(b.reshape(-1, width)).T for b in blocks])
        retriever = Retriever(store, {"visual": Table(store, "visual", part_ids, {})}, FULL_SPAN, 0)
        outcomes = []
        for embedding, row in zip(embeddings, cosines, strict=True):
            nearest = np.argpartition(-row, range(_RECALL_COUNT))[:_RECALL_COUNT]
            outcomes.append(np.isin(nearest, retriever.score_vectors("visual", embedding, None)[0]))
    print_fraction("  the nearest frame is retrieved", [row[0] for row in outcomes])
    print_fraction(f"  of the {_RECALL_COUNT} nearest", np.concatenate(outcomes).tolist())


def measure_queries(directory: str) -> None:
    """Print the times of new queries on the library in `directory`, and this process's memory."""
    os.environ["HARKEN_DATA_DIR"], media = directory, Path(directory, "media")
    harken.find(media / next(iter(_TARGETS.values())), "loading the models")
    baseline_bytes = psutil.Process().memory_info().rss
    wall, cpu, _ = _time_call(harken.find, media, "loading the index")
    print(f"  first query: {wall:.2f} s, {cpu:.2f} s of CPU")
    for kind, queries in {"visual": list(_TARGETS), **_OTHER_QUERIES}.items():
        walls, cpus, _ = zip(*(_time_call(harken.find, media, q) for q in queries), strict=True)
        print(
            f"  {kind}: median {statistics.median(walls):.3f} s, slowest {max(walls):.3f} s; "
            f"CPU {statistics.median(cpus):.3f} s and {max(cpus):.3f} s"
        )
    total_bytes = psutil.Process().memory_info().rss
    print(
        f"  memory: {total_bytes / 1e6:.0f} MB, of which {baseline_bytes / 1e6:.0f} MB before the "
        f"index; on disk: {get_index_path().stat().st_size / 1e6:.0f} MB"
    )


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    add_index_option(parser)
    args, assistant = parser.parse_args(), harken.Harken()
    analysers, generator = assistant.models.analysers, np.random.default_rng(0)
    fingerprints = {m: compute_fingerprint(m, analysers, None, FULL_SPAN) for m in RECORD_TYPES}
    videos = _read_videos(assistant, args.data / "videos", fingerprints)
    targets = [(name, videos.pop(name)[1]) for name in _TARGETS.values()]
    hour = _join_videos(list(videos.values()))
    embeddings = analysers.siglip_text_encoder.model.embed_texts(list(_TARGETS))
    print("records an hour:", {modality: len(part[0]) for modality, part in hour.items()})
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name).resolve()
        _build_library(directory, targets, fingerprints)
        for first, last in ((0, 100), (100, 1000)):
            files = ((f"{n}.mp4", _perturb_vectors(hour, generator)) for n in range(first, last))
            _build_library(directory, files, fingerprints)
            print(f"{last} hours", flush=True)
            code = f"import benchmarks.library.scale as s; s.measure_queries({str(directory)!r})"
            subprocess.run([sys.executable, "-c", code], check=True)
            _measure_recall(embeddings)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name).resolve()
        parts = {modality: (records[:0], []) for modality, (records, _) in hour.items()}
        files = ((f"{n // 100}/{n}.mp4", parts) for n in range(10_000))
        _build_library(directory, files, fingerprints)
        wall, cpu, report = _time_call(assistant.index, directory / "media")
        print(f"checking {report.unchanged} unchanged files: {wall:.2f} s, {cpu:.2f} s of CPU")
        # The first run compiles every module, and the second reads the cached bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
        command = [sys.executable, "-m", "harken", "index", directory / "media"]
        for name in ("as a command, without cached bytecode", "as a command"):
            wall, cpu, *_ = time_process(command)
            print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
