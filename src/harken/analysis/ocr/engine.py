"""Text detection and recognition with the PP-OCR models in RapidOCR's wheel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from PIL import Image

from harken.analysis.ocr.layout import TextLine
from harken.analysis.visual.sampling import MIN_PIXEL_CHANGE
from harken.environment import get_thread_count
from harken.runtime.inference import import_onnxruntime

OCR_IMAGE_SIZE = 1600  # The longest side at which lines are recognised. All values are heuristic.
_DETECTION_SIZE = 960  # The longest side at which lines are detected.
_MIN_CONFIDENCE = 0.93
_MIN_SHORT_TEXT_CONFIDENCE, _MAX_SHORT_TEXT_LENGTH = 0.99, 2  # Textures resemble short strings.
_MAX_LINES_PER_FRAME = 150
_MAX_BOX_OFFSET = 4  # In pixels, between the boxes of one line in two frames.
_MAX_CHANGED_PIXELS = 2  # In the box of a line that is not recognised again.
_MIN_IMAGE_SIDE = 32  # The detector's stride.


@dataclass(frozen=True)
class RecognisedFrame:
    """A frame's pixels and all its lines, whatever their confidence."""

    pixels: np.ndarray
    lines: Sequence[TextLine]

    def select_lines(self, min_confidence: float) -> list[TextLine]:
        """Return the lines with at least `min_confidence`. Very short ones need more."""
        return [line for line in self.lines if _is_confident(line, min_confidence)]


class OcrEngine:
    """RapidOCR on the CPU. It downloads nothing and logs nothing."""

    def __init__(self) -> None:
        import_onnxruntime()  # RapidOCR would import it with telemetry enabled.
        from rapidocr import RapidOCR

        # Without explicit paths, RapidOCR downloads a model whose checksum differs.
        directory = files("rapidocr") / "models"
        self._engine = RapidOCR(
            params={
                "Global.log_level": "critical",
                "Global.use_cls": False,
                "Global.use_rec": False,  # A call only detects. `recognize_txt` is separate.
                "EngineConfig.onnxruntime.intra_op_num_threads": get_thread_count(),
                "Det.model_path": str(directory / "PP-OCRv6_det_small.onnx"),
                "Det.limit_type": "max",
                "Det.limit_side_len": _DETECTION_SIZE,
                "Rec.model_path": str(directory / "PP-OCRv6_rec_small.onnx"),
                "Rec.rec_batch_num": 1,  # Batches are padded to their longest line.
            }
        )

    def read_images(self, images: Iterable[Image.Image]) -> Iterator[list[TextLine]]:
        """Yield the confidently recognised lines of each of the consecutive frames `images`."""
        frame = None
        for image in images:
            frame = self.read_image(image, frame)
            yield frame.select_lines(_MIN_CONFIDENCE)

    def read_image(self, image: Image.Image, previous: RecognisedFrame | None) -> RecognisedFrame:
        """Return all lines of `image`, reusing those that have not changed since `previous`."""
        pixels = _convert_to_bgr(image)
        lines = [self._read_line(pixels, box, previous) for box in self._detect_boxes(pixels)]
        return RecognisedFrame(pixels, lines)

    def detect_regions(self, image: Image.Image) -> list[tuple[slice, slice]]:
        """Return the rows and columns of each line of text, without recognising it."""
        boxes = (box.astype(int).T for box in self._detect_boxes(_convert_to_bgr(image)))
        return [(slice(y.min(), y.max() + 1), slice(x.min(), x.max() + 1)) for x, y in boxes]

    def _detect_boxes(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        """Return the corners [4, 2] of each line, from top to bottom."""
        if min(pixels.shape[:2]) < _MIN_IMAGE_SIDE:
            return []
        boxes = getattr(self._engine(pixels), "boxes", None)
        return [] if boxes is None else list(boxes[:_MAX_LINES_PER_FRAME])

    def _read_line(
        self, pixels: np.ndarray, corners: np.ndarray, previous: RecognisedFrame | None
    ) -> TextLine:
        from rapidocr.utils.process_img import get_rotate_crop_image

        left, top, right, bottom = bounds = (
            np.r_[corners.min(0), corners.max(0)].astype(int).tolist()
        )
        region = np.s_[top:bottom, left:right]
        if previous and previous.pixels.shape == pixels.shape:
            change = np.abs(pixels[region].astype(np.int16) - previous.pixels[region]).max(2)
            if (change >= MIN_PIXEL_CHANGE).sum() <= _MAX_CHANGED_PIXELS:
                for line in previous.lines:
                    if np.abs(np.subtract(line.bounds, bounds)).max() <= _MAX_BOX_OFFSET:
                        return line
        crop = get_rotate_crop_image(pixels, corners.astype(np.float32))
        result = self._engine.recognize_txt([crop])
        text = " ".join("".join(result.txts or ()).split())
        return TextLine(text, float(result.scores[0]), left, top, right, bottom)


def _convert_to_bgr(image: Image.Image) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(image)[..., ::-1])


def _is_confident(line: TextLine, min_confidence: float) -> bool:
    character_count = sum(map(str.isalnum, line.text))
    is_short = character_count <= _MAX_SHORT_TEXT_LENGTH
    min_confidence = _MIN_SHORT_TEXT_CONFIDENCE if is_short else min_confidence
    return character_count > 0 and line.confidence >= min_confidence
