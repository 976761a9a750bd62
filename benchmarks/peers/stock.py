"""The peer: stock SmolVLM2-500M in plain transformers (default processor, greedy).

    python stock.py clip.mp4 "What colour is the dog?"
    python stock.py --batch rows.jsonl --max-tokens 8 > answers.jsonl

A row holds "media" and "question", and may set its own "max_tokens". With neither a file nor
--batch, it answers each row of its standard input afresh, and "media" may be a list of frames. The
model is deaf, so a file without a picture gets the question alone.
"""

import argparse
import copy
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, BatchFeature, Cache
from transformers.models.smolvlm.processing_smolvlm import DEFAULT_MEDIA_OUTTRO
from transformers.video_utils import load_video

MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
REVISION = "4cde9d208e19519c36917aa170fffc7e381aa0ad"
# bf16 is several times slower than fp32 on a CPU that has to emulate it.
DTYPE = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
TRANSCRIPT_PROMPT = (
    'Transcript of the audio: "{}"\n'
    "Answer briefly. If the recording does not tell, say that you can't tell.\nQuestion: {}"
)


def _add_transcripts(rows: list[dict], whisper_directory: str) -> list[dict]:
    """Return `rows` with faster-whisper's transcript of each file before its question."""
    from faster_whisper import WhisperModel

    model, transcripts = WhisperModel(whisper_directory, compute_type="int8"), {}
    for media in {row["media"] for row in rows}:
        segments, _ = model.transcribe(media, beam_size=1, vad_filter=True)
        transcripts[media] = "".join(segment.text for segment in segments).strip() or "(no speech)"
    return [
        row | {"question": TRANSCRIPT_PROMPT.format(transcripts[row["media"]], row["question"])}
        for row in rows
    ]


def _has_video(media: str) -> bool:
    with av.open(media) as container:
        cover = av.stream.Disposition.attached_pic
        return any(not stream.disposition & cover for stream in container.streams.video)


class _StockModel:
    def __init__(self) -> None:
        self.processor = AutoProcessor.from_pretrained(MODEL, revision=REVISION)
        self.model = AutoModelForImageTextToText.from_pretrained(
            MODEL, revision=REVISION, dtype=DTYPE
        )

    def format_prompt(self, question: str, *, video: bool) -> str:
        content = [{"type": "video"}] if video else []
        messages = [{"role": "user", "content": [*content, {"type": "text", "text": question}]}]
        return self.processor.apply_chat_template(messages, add_generation_prompt=True)

    def prepare_inputs(self, media: str | list[str], question: str) -> BatchFeature:
        if isinstance(media, list):
            images = [Image.open(file) for file in media]
            content = [*({"type": "image"} for _ in images), {"type": "text", "text": question}]
            text = self.processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )
            return self.processor(
                text=text, images=[images], do_image_splitting=False, return_tensors="pt"
            ).to(dtype=DTYPE)
        if not _has_video(media):
            return self.processor(
                text=self.format_prompt(question, video=False), return_tensors="pt"
            )
        # Given a path, the processor insists on torchcodec and so on a system FFmpeg. These are
        # the same frames, chosen by its own sampler and read by transformers' PyAV loader.
        sampler = self.processor.video_processor.sample_frames
        frames, metadata = load_video(media, backend="pyav", sample_indices_fn=sampler)
        return self.processor(
            text=self.format_prompt(question, video=True),
            videos=[[frames]],
            video_metadata=[[metadata]],
            do_sample_frames=False,
            return_tensors="pt",
        ).to(dtype=DTYPE)

    def generate(self, input_ids: torch.Tensor, max_tokens: int, **inputs: object) -> str:
        ids = self.model.generate(
            input_ids=input_ids, **inputs, do_sample=False, max_new_tokens=max_tokens
        )
        return self.processor.decode(ids[0, input_ids.shape[1] :], skip_special_tokens=True).strip()

    def answer_question(self, media: str | list[str], question: str, max_tokens: int) -> str:
        """Answer as the model card does, with nothing kept or tuned."""
        return self.generate(**self.prepare_inputs(media, question), max_tokens=max_tokens)

    def encode_prefix(self, media: str) -> tuple[torch.Tensor, Cache]:
        """Return the prompt up to the end of its last frame, and that part's key-value cache."""
        inputs = self.prepare_inputs(media, "")
        ids = inputs["input_ids"]
        frame_token = self.processor.tokenizer.convert_tokens_to_ids(
            self.processor.fake_image_token
        )
        prefix = ids[:, : int((ids[0] == frame_token).nonzero().max()) + 1]
        output = self.model.model(
            input_ids=prefix,
            pixel_values=inputs["pixel_values"],
            pixel_attention_mask=inputs["pixel_attention_mask"],
            use_cache=True,
        )
        return prefix, output.cache

    def answer_with_prefix(
        self, prefix: torch.Tensor, cache: Cache, question: str, max_tokens: int
    ) -> str:
        after_video = self.format_prompt(question, video=True).partition(
            self.processor.video_token
        )[2]
        suffix = self.processor.tokenizer(DEFAULT_MEDIA_OUTTRO + after_video, return_tensors="pt")
        ids = torch.cat([prefix, suffix["input_ids"]], dim=1)
        return self.generate(
            ids,
            max_tokens,
            attention_mask=torch.ones_like(ids),
            cache=copy.deepcopy(cache),
        )

    def answer_rows(self, rows: list[dict], max_tokens: int) -> Iterator[dict[str, str]]:
        """Answer in order, watching each video once and forgetting it after its last row."""
        last_row = {row["media"]: index for index, row in enumerate(rows)}
        prefixes = {}
        for index, row in enumerate(rows):
            media, question = row["media"], row["question"]
            limit = row.get("max_tokens", max_tokens)
            if _has_video(media):
                if media not in prefixes:
                    prefixes[media] = self.encode_prefix(media)
                answer = self.answer_with_prefix(*prefixes[media], question, limit)
                if index == last_row[media]:
                    del prefixes[media]
            else:
                answer = self.answer_question(media, question, limit)
            yield {"media": media, "question": question, "answer": answer}


@torch.no_grad()
def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?")
    parser.add_argument("question", nargs="?")
    parser.add_argument("--batch", type=Path, metavar="ROWS.jsonl")
    parser.add_argument("--whisper", help="a CTranslate2 Whisper, to put transcripts in a batch")
    parser.add_argument("--max-tokens", type=int, default=64)
    args = parser.parse_args()
    if args.batch and not args.file:
        lines = args.batch.read_text(encoding="utf-8").splitlines()
        rows = [json.loads(line) for line in lines if line.strip()]
        rows = _add_transcripts(rows, args.whisper) if args.whisper else rows
        for result in _StockModel().answer_rows(rows, args.max_tokens):
            print(json.dumps(result), flush=True)
    elif args.question and not args.batch:
        print(_StockModel().answer_question(args.file, args.question, args.max_tokens))
    elif not args.file:
        stock = _StockModel()
        for line in sys.stdin:
            print(json.dumps(stock.answer_question(**json.loads(line))), flush=True)
    else:
        parser.error("give either FILE and QUESTION, or --batch ROWS.jsonl")


if __name__ == "__main__":
    main()
