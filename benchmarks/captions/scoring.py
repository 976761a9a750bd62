"""Harken's scorer beside pycocoevalcap, which needs Java.

python -m benchmarks captions.scoring speed DATA       whole commands on an AVSD test set
python -m benchmarks captions.scoring agreement DATA   every system's output, item by item
"""

import argparse
import contextlib
import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

METRIC_NAMES = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider")


class _OfficialScorer:
    """The official tools, fed by readers of their own so that Harken's are checked too."""

    def __init__(self):
        from pycocoevalcap.bleu.bleu import Bleu
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.meteor.meteor import Meteor
        from pycocoevalcap.rouge.rouge import Rouge
        from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

        self.tokenise = PTBTokenizer().tokenize
        self.bleu, self.others = Bleu(4), (Meteor(), Rouge(), Cider())

    def score_all(self, hypotheses, references):
        """Return each metric's corpus score and item scores."""
        texts = {key: texts for key, texts in references.items() if key in hypotheses}
        tokenized_references = self.tokenise(
            {key: [{"caption": t} for t in texts[key]] for key in texts}
        )
        hypothesis = self.tokenise({key: [{"caption": hypotheses[key]}] for key in texts})
        with contextlib.redirect_stdout(sys.stderr):
            results = list(
                zip(
                    *self.bleu.compute_score(tokenized_references, hypothesis, verbose=0),
                    strict=True,
                )
            )
        results += [
            metric.compute_score(tokenized_references, hypothesis) for metric in self.others
        ]
        return dict(zip(METRIC_NAMES, results, strict=True))


def _get_avsd_paths(data, system):
    protocol = system.split("_")[1]
    references = data / "avsd" / f"test_set4{protocol.upper()}-AVSD_multiref.json"
    return data / "avsd" / "outputs" / f"{system}.json", references, protocol


def _read_avsd_texts(data, system):
    output, references, protocol = _get_avsd_paths(data, system)
    stop = re.compile("|".join((data / "avsd" / f"stopwords_{protocol}.txt").read_text().split()))
    hypotheses = {
        dialogue["image_id"]: " ".join(
            word for word in dialogue["dialog"][-1]["answer"].split() if not stop.fullmatch(word)
        )
        for dialogue in json.loads(output.read_bytes())["dialogs"]
    }
    coco = json.loads(references.read_bytes())
    videos = {image["id"]: image["name"].rsplit("_", 1)[0] for image in coco["images"]}
    texts = {video: [] for video in videos.values()}
    for annotation in coco["annotations"]:
        texts[videos[annotation["image_id"]]].append(annotation["caption"])
    return hypotheses, texts


def _read_csv_texts(path):
    texts = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            captions = [text for name, text in row.items() if name.startswith("caption")]
            texts.setdefault(row.get("youtube_id") or row["file_name"], []).extend(captions)
    return texts


def _list_systems(data):
    """Yield a name, the peer's inputs and Harken's for each output."""
    for output in sorted((data / "avsd" / "outputs").glob("*.json")):
        yield output.stem, _read_avsd_texts(data, output.stem), _get_avsd_paths(data, output.stem)
    splits = [*data.glob("captions/clotho/*.csv"), *data.glob("captions/audiocaps/*.csv")]
    references_by_split = {path: _read_csv_texts(path) for path in splits}
    for output in sorted((data / "captions" / "system_outputs").glob("*.csv")):
        id_length = 11 if "audiocaps" in output.name else None
        hypothesis = {key[:id_length]: texts[0] for key, texts in _read_csv_texts(output).items()}
        split = max(
            references_by_split,
            key=lambda path: len(references_by_split[path].keys() & hypothesis.keys()),
        )
        matched = {
            key: text for key, text in hypothesis.items() if key in references_by_split[split]
        }
        # Harken refuses ids that the references lack, so such files go in without those rows.
        source = output if matched == hypothesis else matched
        yield output.stem, (matched, references_by_split[split]), (source, split, "coco")


def _measure_agreement(data):
    import harken

    peer = _OfficialScorer()
    print("Largest differences: system, items, METEOR corpus and item, the rest corpus and item")
    for name, texts, (hypotheses, references, protocol) in _list_systems(data):
        scores = harken.score_all(
            hypotheses, references, protocol=protocol, per_item=True, subset=True
        )
        differences = {}
        for metric, (corpus, items) in peer.score_all(*texts).items():
            pairs = zip(scores.items, items, strict=True)
            per_item = max(abs(getattr(item, metric) - expected) for item, expected in pairs)
            differences[metric] = (abs(getattr(scores, metric) - corpus), per_item)
        figures = [*differences.pop("meteor"), *map(max, zip(*differences.values(), strict=True))]
        print(
            f"{name:36}{scores.count:6}",
            *(f"{difference:8.0e}" for difference in figures),
            flush=True,
        )


def _time_command(command, cache):
    """Return the seconds that `command` takes, and the JSON that it prints."""
    start_time = time.perf_counter()
    environment = os.environ | {"HARKEN_CACHE": str(cache)}
    run = subprocess.run(command, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start_time, json.loads(run.stdout)


def _write_enlarged_set(data, copy_count, directory):
    """Write `copy_count` copies of a test set, with words that defeat any cache."""
    hypotheses, references = _read_avsd_texts(data, "hear_dstc7")
    turns = json.loads((data / "avsd" / "valid_set4DSTC7-AVSD.json").read_bytes())["dialogs"]
    words = [word for d in turns for word in d["summary"].split() if word.isalpha()]
    rows = []
    for copy in range(copy_count):
        for key, texts in references.items():
            hypothesis, *expected = (
                f"{words[(7 * len(rows) + index) % len(words)]} {text}"
                for index, text in enumerate([hypotheses[key], *texts])
            )
            rows.append(
                json.dumps({"id": f"{key}{copy}", "hypothesis": hypothesis, "references": expected})
            )
    path = directory / f"{copy_count}.jsonl"
    path.write_text("\n".join(rows))
    return path, len(rows)


def _measure_speed(data):
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache = Path(temporary_directory)

        def harken(hypotheses, references, protocol):
            program = Path(sys.executable).with_name("harken")
            options = ["--refs", references, "--protocol", protocol, "--json"]
            return _time_command([program, "score", hypotheses, *options], cache)

        def measure_median(runs, *files):
            return statistics.median(harken(*files)[0] for _ in range(runs))

        files = _get_avsd_paths(data, "hear_dstc7")
        first, scores = harken(*files)
        peer_runs = [
            _time_command([sys.executable, __file__, "peer", data], cache) for _ in range(3)
        ]
        peer, warm = statistics.median(run[0] for run in peer_runs), measure_median(5, *files)
        difference = max(abs(scores[name] - peer_runs[0][1][name]) for name in METRIC_NAMES)
        print(f"pycocoevalcap           {peer:6.2f} s")
        print(f"harken score            {warm:6.2f} s  {peer / warm:.1f} times faster")
        print(f"  first run, indexing   {first:6.2f} s")
        print(f"  largest difference    {difference:6.0e}")
        for copy_count in (1, 2, 5, 10):
            path, count = _write_enlarged_set(data, copy_count, cache)
            print(
                f"  {count:6} items          {measure_median(3, path, path, 'dstc7'):6.2f} s",
                flush=True,
            )


def _run_peer(data):
    scores = _OfficialScorer().score_all(*_read_avsd_texts(data, "hear_dstc7"))
    print(json.dumps({name: float(corpus) for name, (corpus, _) in scores.items()}))


def main() -> None:
    """Parse the arguments, run, and print the results."""
    jobs = {"speed": _measure_speed, "agreement": _measure_agreement, "peer": _run_peer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", type=Path, help="the directory that holds avsd/ and captions/")
    options = parser.parse_args()
    jobs[options.job](options.data)


if __name__ == "__main__":
    main()
