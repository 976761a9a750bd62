"""Speed and memory of `harken fix`, beside the same network in plain PyTorch.

PyTorch is timed on its forward passes alone; Harken as a whole process, from file to file.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.common import HARKEN, create_parser, read_csv
from harken.correction import load_corrector
from harken.correction.tokens import join_tokens, tokenize_caption
from harken.training.corrector.corruption import CaptionCorrupter
from harken.training.corrector.examples import load_clean_captions
from harken.training.corrector.grammar import CaptionGrammar
from harken.training.corrector.recipe import Data


def _time_fix(lines) -> tuple[float, float]:
    """Return the seconds and peak megabytes of `harken fix` on `lines`."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
        file.seek(0)
        start_time, peak = time.perf_counter(), 0.0
        with subprocess.Popen([HARKEN, "fix"], stdin=file, stdout=subprocess.DEVNULL) as process:
            # Not rusage: there, a child's peak starts at the size of its parent.
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text().split()
                if "VmRSS:" in status:
                    peak = max(peak, int(status[status.index("VmRSS:") + 1]) / 1024)
                time.sleep(0.005)
        assert process.returncode == os.EX_OK
        return time.perf_counter() - start_time, peak


def _time_torch(lines: list[str]) -> float:
    import torch

    from harken.training.corrector.task import convert_tagger_to_torch

    tagger = load_corrector(None).tagger
    network = convert_tagger_to_torch(tagger)
    rows = [
        torch.from_numpy(tagger.vocabulary.encode_sentences([tokenize_caption(line)]))
        for line in lines
    ]
    pad = torch.nn.utils.rnn.pad_sequence
    batches = [pad(rows[start : start + 64], batch_first=True) for start in range(0, len(rows), 64)]
    start_time = time.perf_counter()
    with torch.inference_mode():
        for batch in batches:
            network.run_remaining_layers(network.run_first_layer(batch))
    return time.perf_counter() - start_time


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--lines", type=int, default=9000, help="for speed")
    parser.add_argument("--stream", type=int, default=1_000_000, help="lines for memory")
    options = parser.parse_args()
    print(f"One line: {median(_time_fix(['a dog barks and a'])[0] for _ in range(9)):.2f} s")

    rng, data = Random(0), Data(root=options.data)
    files = sorted((options.data / "captions" / "system_outputs").glob("*.csv"))
    real = {row["caption_predicted"] for file in files for row in read_csv(file)}
    captions = load_clean_captions(data, data.valid)
    corrupter = CaptionCorrupter(CaptionGrammar(captions), captions, rng)
    faulty = {
        join_tokens(e.tokens)
        for tokens in captions
        for e in corrupter.make_training_pairs(tokens)[1:]
    }
    for name, distinct in ("Real outputs", real), ("All faulty", faulty):
        lines = rng.sample(sorted(filter(tokenize_caption, distinct)), options.lines)
        harken_rate, torch_rate = len(lines) / _time_fix(lines)[0], len(lines) / _time_torch(lines)
        print(
            f"{name}: {harken_rate:.0f} lines/s, PyTorch {torch_rate:.0f}: "
            f"{harken_rate / torch_rate:.1f} times"
        )

    outputs = sorted(real)
    for count in options.stream // 10, options.stream:
        seconds, peak = _time_fix(f"{n} {outputs[n % len(outputs)]}" for n in range(count))
        print(f"{count} distinct lines: {seconds:.1f} s, {peak:.0f} MB")


if __name__ == "__main__":
    main()
