"""Word error rate on FLEURS and LibriSpeech, clip by clip, beside faster-whisper if given.

The peer is told each clip's language, which Harken has to detect.
"""

import json
from collections import defaultdict
from pathlib import Path

import jiwer
from transformers import WhisperTokenizer

import harken
from benchmarks.common import PEER_DIRECTORY, create_parser, read_csv
from benchmarks.peers.clients import prepare_whisper_directory, run_worker
from harken.environment import get_thread_count
from harken.runtime.hub import TRANSCRIBER, fetch_model

type Clip = tuple[Path, str, str]
"""A file, its language and its transcript."""


def _list_clips(data: Path, stride: int) -> dict[str, list[Clip]]:
    sets = defaultdict(list)
    for path in sorted((data / "speech" / "fleurs").glob("*.opus")):
        language = path.stem.split("-")[1]
        name = "FLEURS, English" if language == "en" else "FLEURS, not English"
        sets[name].append((path, language, path.with_suffix(".txt").read_text("utf-8")))
    rows = [r for r in read_csv(data / "sounds" / "clips.csv") if r["set"] == "librispeech_dev"]
    clips = [(data / "sounds" / row["file"], "en", row["transcript"]) for row in rows]
    sets["LibriSpeech dev-clean, sampled"] = clips[::stride]
    sets["LibriSpeech dev-clean"] = clips
    return sets


def _transcribe_with_peer(peer: str, model: str, clips: list[Clip]) -> dict[str, str]:
    directory = prepare_whisper_directory(peer, model)
    command = [peer, PEER_DIRECTORY / "transcriber.py", directory, str(get_thread_count())]
    with run_worker(command) as request:
        return {path.name: request(media=path, language=language) for path, language, _ in clips}


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--speech-model", default=TRANSCRIBER)
    parser.add_argument("--peer", help="the Python that has faster-whisper")
    parser.add_argument("--peer-cache", type=Path, help="a JSON file of the peer's transcripts")
    parser.add_argument("--stride", type=int, default=5, help="of the sample that the peer gets")
    parser.add_argument("--sample-only", action="store_true", help="skip the rest of LibriSpeech")
    args = parser.parse_args()
    assistant, sets = (
        harken.Harken(speech_model=args.speech_model),
        _list_clips(args.data, args.stride),
    )
    tokenizer = WhisperTokenizer.from_pretrained(fetch_model(TRANSCRIBER))
    peer_texts, texts = {}, {}
    if args.peer_cache and args.peer_cache.exists():
        peer_texts = json.loads(args.peer_cache.read_bytes())
    elif args.peer:
        clips = [clip for clips in list(sets.values())[:-1] for clip in clips]
        model = assistant.models.analysers.speech_options.speech_model
        peer_texts = _transcribe_with_peer(args.peer, model, clips)
        if args.peer_cache:
            args.peer_cache.write_text(json.dumps(peer_texts))

    def normalize_text(text: str, language: str) -> str:
        return (tokenizer.normalize if language == "en" else tokenizer.basic_normalize)(text)

    for name, clips in list(sets.items())[: -1 if args.sample_only else None]:
        for path, _, _ in clips:
            if path.name not in texts:
                segments, _ = assistant.open_recording(path).transcribe()
                texts[path.name] = " ".join(segment.text for segment in segments)
        expected = [normalize_text(text, language) for _, language, text in clips]
        for system, outputs in {"Harken": texts, "faster-whisper": peer_texts}.items():
            if all(path.name in outputs for path, _, _ in clips):
                actual = [
                    normalize_text(outputs[path.name], language) for path, language, _ in clips
                ]
                word_count = sum(len(text.split()) for text in expected)
                rate = jiwer.wer(expected, actual)
                print(f"{name}, {system}: {rate:.1%} of {word_count} words", flush=True)


if __name__ == "__main__":
    main()
