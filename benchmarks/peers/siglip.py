"""The peer for the visual index: SigLIP in stock transformers, at a frame every 2 s.

    python siglip.py MODEL THREADS

It reads {"files": [...], "queries": [...]} from its standard input, and prints its times and the
index of each query's best file.
"""

import json
import sys
import time

import av
import torch
from transformers import AutoImageProcessor, AutoModel, PreTrainedTokenizerFast


def _read_frames(path: str) -> list:
    images = []
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        for frame in container.decode(video=0):
            if frame.time >= 2 * len(images) + 1:
                images.append(frame.to_image())
    return images


@torch.inference_mode()
def main() -> None:
    """Parse the arguments, run, and print the results."""
    name, request = sys.argv[1], json.load(sys.stdin)
    torch.set_num_threads(int(sys.argv[2]))
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = AutoModel.from_pretrained(name, dtype=dtype)
    processor = AutoImageProcessor.from_pretrained(name)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=f"{name}/tokenizer.json", pad_token="</s>")

    def embed_frames(path: str) -> torch.Tensor:
        pixels = processor(images=_read_frames(path), return_tensors="pt").pixel_values
        return model.vision_model(pixels.to(dtype)).pooler_output.float()

    embed_frames(request["files"][0])
    wall, cpu = time.perf_counter(), time.process_time()
    embeddings = [torch.nn.functional.normalize(embed_frames(path)) for path in request["files"]]
    result = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    ids = torch.tensor(tokenizer(request["queries"], padding="max_length", max_length=64).input_ids)
    queries = model.text_model(ids).pooler_output.float()
    best = torch.stack([(frames @ queries.T).amax(0) for frames in embeddings]).argmax(0)
    result |= {"best": best.tolist(), "frame_count": sum(map(len, embeddings)), "dtype": str(dtype)}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
