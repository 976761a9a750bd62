"""Conversion of video frames and still images to upright SDR RGB images, as a player shows them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from io import BytesIO

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorTrc, Interpolation
from PIL import Image, ImageFilter, ImageOps
from PIL.AvifImagePlugin import AvifImageFile
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile
from pillow_heif import HeifImageFile

from harken.media.sources import ReopenableSource

# FFmpeg's fast conversion darkens the image by a few levels.
_SCALER_FLAGS = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_MAX_PIXEL_ASPECT = 4  # Heuristic: a ratio beyond this, or its inverse, is bad metadata.
# Keyed by the signs of the display matrix's a, b, c and d, which map (x, y) to (ax+cy, bx+dy).
_TRANSPOSES: dict[tuple[int, ...], Image.Transpose] = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}

PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError)
"""What Pillow's plugins raise for a malformed file."""
_HEIF_STILL_BRANDS = {"avif", "heic", "heix", "heim", "heis", "mif1"}
_DNG_VERSION_TAG = 50706
_WIDE_SAMPLE_MODES = ("I", "F")  # Pillow clips these to 8 bits, whereas FFmpeg scales them.

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408.
_KNEE = 0.5  # Heuristic: light above this fraction of reference white is compressed.
_DISPLAY_GAMMA = 2.2  # Approximates sRGB.
_LUT_SIZE = 65  # Pillow's maximum.
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)

_JPEG_QUALITY = 85  # Heuristic.


@dataclass(frozen=True)
class Frame:
    """An image, and the time in seconds at which it is first displayed."""

    time: float
    image: Image.Image

    def encode_jpeg(self) -> bytes:
        """Return the image as a JPEG file."""
        self.image.save(buffer := BytesIO(), "JPEG", quality=_JPEG_QUALITY)
        return buffer.getvalue()


def convert_frame(
    frame: av.VideoFrame, pixel_aspect: av.AVRational, longest_side: int | None
) -> Image.Image:
    """Return `frame` as an upright RGB image with square pixels, at most `longest_side` long."""
    aspect = float(pixel_aspect or 1)
    width = frame.width * (aspect if 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT else 1)
    scale = min(1, longest_side / max(width, frame.height)) if longest_side else 1
    has_alpha = frame.format.has_palette or any(c.is_alpha for c in frame.format.components)
    size = max(1, round(width * scale)), max(1, round(frame.height * scale))
    scaled = frame.reformat(
        size[0],
        frame.height if frame.interlaced_frame else size[1],
        "rgba" if has_alpha else "rgb24",
        interpolation=_SCALER_FLAGS,
        threads=1,
    )
    # The two fields of an interlaced frame are captured at different times, so only one is kept.
    image = Image.fromarray(scaled.to_ndarray()[:: 2 if frame.interlaced_frame else 1]).resize(size)
    image = apply_tone_mapping(_remove_alpha(image), frame.color_trc)
    transpose = _get_transpose(frame)
    return image if transpose is None else image.transpose(transpose)


def _remove_alpha(image: Image.Image) -> Image.Image:
    """Return an RGB or RGBA `image` as RGB, composited on white."""
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _get_transpose(frame: av.VideoFrame) -> Image.Transpose | None:
    """Return the nearest right-angle rotation or flip. `frame.rotation` omits flips."""
    # `frame.side_data` creates a reference cycle, which would keep large frames in memory.
    side_data = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if side_data is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    nearest = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    return _TRANSPOSES.get(tuple(np.sign(nearest).tolist()))


@dataclass(frozen=True)
class StillImage:
    """An image for Pillow to decode, because FFmpeg returns a tile, no alpha or a black frame."""

    source: ReopenableSource
    plugin: Callable[[BytesIO], ImageFile]
    pixel_count: int
    page_count: int
    transfer: int
    """The transfer characteristic, as in ITU-T H.273."""

    def decode_image(self, longest_side: int | None) -> Image.Image:
        """Return the upright RGB image, at most `longest_side` pixels, or raise `PILLOW_ERRORS`."""
        # The caller has checked `pixel_count` against a limit above Pillow's warning threshold.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = self.plugin(_read_content(self.source))
            ImageOps.exif_transpose(image, in_place=True)
        converted = image.convert("RGBA" if image.has_transparency_data else "RGB")
        if longest_side:
            converted.thumbnail((longest_side, longest_side))
        return apply_tone_mapping(_remove_alpha(converted), self.transfer)


def probe_still_image(source: ReopenableSource, container: InputContainer) -> StillImage | None:
    """Return the image in `container` if Pillow must decode it, or None if FFmpeg should.

    Raises `MediaError` for a HEIF file of several items that cannot be parsed: FFmpeg would
    return one of its tiles or thumbnails.
    """
    streams = container.streams.video
    plugin: Callable[[BytesIO], ImageFile]
    if container.format.name == "tiff_pipe":
        plugin = TiffImageFile
    elif container.metadata.get("major_brand") in _HEIF_STILL_BRANDS and len(streams) > 1:
        is_avif = "avif" in container.metadata.get("compatible_brands", "")
        plugin = AvifImageFile if is_avif else HeifImageFile
    else:
        return None
    try:
        image = plugin(_read_content(source))
        page_count = getattr(image, "n_frames", 1)
    except PILLOW_ERRORS as error:
        if plugin is TiffImageFile:
            return None
        problem = "is a damaged HEIC or AVIF image. Copy or download it again."
        raise source.create_error(problem) from error
    if isinstance(image, TiffImageFile) and (
        image.mode.startswith(_WIDE_SAMPLE_MODES) or _DNG_VERSION_TAG in image.tag_v2
    ):
        return None
    codec = streams[0].codec_context
    profile = image.info.get("nclx_profile", {})
    transfer = profile.get("transfer_characteristics", codec.color_trc if codec else 0)
    return StillImage(source, plugin, image.width * image.height, page_count, transfer)


def _read_content(source: ReopenableSource) -> BytesIO:
    with source.open() as file:
        return BytesIO(file.read(source.size))


def apply_tone_mapping(image: Image.Image, transfer: int) -> Image.Image:
    """Return `image` mapped to SDR if `transfer` is PQ or HLG, which would look desaturated."""
    if transfer in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
        return image.filter(_build_tone_mapping_lut(transfer))
    return image


@cache
def _build_tone_mapping_lut(transfer: int) -> ImageFilter.Color3DLUT:
    # In Pillow's tables the red index varies fastest.
    signal = np.indices([_LUT_SIZE] * 3).reshape(3, -1).T[:, ::-1] / (_LUT_SIZE - 1)
    nits = _apply_pq_eotf(signal) if transfer == ColorTrc.SMPTE2084 else _apply_hlg_eotf(signal)
    light = (nits @ _BT2020_TO_BT709.T / _REFERENCE_WHITE_NITS).clip(0)
    # One gain for all three channels preserves the hue of highlights.
    peak = light.max(axis=1, keepdims=True).clip(_KNEE)
    light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
    return ImageFilter.Color3DLUT(_LUT_SIZE, (light ** (1 / _DISPLAY_GAMMA)).astype(np.float32))


def _apply_pq_eotf(signal: np.ndarray) -> np.ndarray:
    """Return nits by the perceptual quantiser of ITU-R BT.2100."""
    power = signal ** (1 / 78.84375)
    return 10000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)


def _apply_hlg_eotf(signal: np.ndarray) -> np.ndarray:
    """Return nits by the hybrid log-gamma curve of ITU-R BT.2100, for a 1000-nit display."""
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_light = np.where(signal <= 0.5, signal**2 / 3, highlights)
    return 1000 * scene_light * (scene_light @ _BT2020_LUMA)[:, None] ** 0.2
