"""Each stage's time, beside a lower bound from this machine's peak rates.

The limits are measured in the same run: the best rates of large matrix products, and of reading
memory. A stage's bound is the time of its products alone, or for a token, of reading its weights
and the cache.
"""

import time
from collections.abc import Callable

import numpy as np
import torch

import harken
from benchmarks.common import BENCHMARK_DIRECTORY
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.environment import get_thread_count
from harken.media import Media

PROMPT_TOKENS = 480  # Tokens: six frames and a question.
# Weights in the layers' products, positions, width and layers.
VISION_ENCODER, SOUND_ENCODER, LANGUAGE_MODEL = (
    (85e6, 1024, 768, 12),
    (42.5e6, 504, 768, 6),
    (315e6, PROMPT_TOKENS, 960, 32),
)
# int8 weights, and fp32 keys and values.
TOKEN_BYTES = 315e6 + 47e6 + PROMPT_TOKENS * 32 * 2 * 320 * 4


def _time_fastest(function: Callable[[], object], repeat_count: int = 7) -> float:
    times = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    time.sleep(0.3)  # Its threads spin for a moment.
    return min(times)


def _measure_peak_rates() -> tuple[float, float, float]:
    """Return operations a second in int8 and fp32, and bytes a second."""
    torch.set_num_threads(get_thread_count())
    inputs, weights, large = torch.ones(1024, 768), torch.ones(3072, 768), torch.ones(2**28)
    small, packed = (
        [to(inputs), to(weights)] for to in (torch.Tensor.char, torch.Tensor.to_mkldnn)
    )
    operations = 2 * len(inputs) * weights.numel()
    return (
        operations / _time_fastest(lambda: torch._int_mm(small[0], small[1].T), 50),
        operations / _time_fastest(lambda: torch.nn.functional.linear(*packed), 50),
        large.nbytes / _time_fastest(large.sum),
    )


def main() -> None:
    """Parse the arguments, run, and print the results."""
    int8, fp32, memory = _measure_peak_rates()
    print(f"int8 {int8 / 1e9:.0f} GOPS, fp32 {fp32 / 1e9:.0f} GFLOPS, {memory / 1e9:.0f} GB/s\n")

    def compute_min_seconds(
        weights: float, positions: int, width: int, layers: int, attention_fraction: float = 1
    ) -> float:
        return (
            2 * weights * positions / int8
            + attention_fraction * 4 * positions**2 * width * layers / fp32
        )

    models, media = (
        harken.Harken(device="cpu").models,
        Media(BENCHMARK_DIRECTORY.parent / "examples/kitchen.mp4"),
    )
    image, window = (
        media.frames([0])[0].image,
        np.concatenate(list(media.sound()))[None, :WINDOW_SAMPLES],
    )
    context, prompt = (
        models.generator.language_model.create_kv_cache(),
        (list(range(100, 100 + PROMPT_TOKENS)), None),
    )
    stages = {
        "Vision encoder, one frame": (
            _time_fastest(lambda: models.analysers.vision_encoder.model.encode_images([image])),
            compute_min_seconds(*VISION_ENCODER),
        ),
        "Sound classifier, one 10 s window": (
            _time_fastest(lambda: models.analysers.sound_classifier.model.score_windows(window)),
            compute_min_seconds(*SOUND_ENCODER),
        ),
        f"Prefill of {PROMPT_TOKENS} tokens": (
            _time_fastest(lambda: context.compute_logits(prompt, 0)),
            compute_min_seconds(*LANGUAGE_MODEL, 0.5),
        ),
        "Decoding a token": (
            _time_fastest(lambda: context.compute_logits(([9], None), PROMPT_TOKENS)),
            TOKEN_BYTES / memory,
        ),
    }
    print("| Stage | Time | Lower bound | Efficiency |\n|---|---|---|---|")
    for name, (seconds, bound) in stages.items():
        print(
            f"| {name} | {1000 * seconds:.0f} ms | {1000 * bound:.0f} ms | {bound / seconds:.0%} |"
        )


if __name__ == "__main__":
    main()
