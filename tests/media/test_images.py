import io
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from harken.errors import MediaError
from harken.media import Media, limits
from harken.media.images import apply_tone_mapping

pillow_heif.register_heif_opener()  # Also registers the encoder.

TILED_HEIC = Path(__file__).with_name("tiled.heic")
COLORS = [(255, 0, 0), (0, 0, 255), (0, 128, 0)]


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode_image(source, longest_side=None):
    [frame] = Media(source).frames([0, 9], longest_side)
    return frame.image


def test_a_tiled_heic_is_assembled():
    image = decode_image(TILED_HEIC)
    assert image.size == (128, 128)  # Each tile, and the thumbnail, is 64 x 64.
    np.testing.assert_allclose(image, np.broadcast_to(COLORS[0], (128, 128, 3)), atol=3)
    assert decode_image(TILED_HEIC, 32).size == (32, 32)


def test_the_pixel_limit_applies_to_the_assembled_image(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 100 * 100)
    with pytest.raises(MediaError, match="over the limit"):
        Media(TILED_HEIC)


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "RGB", {"compression": "zstd"}),
        ("HEIF", "RGB", {"tile_size": 64}),
        ("AVIF", "RGBA", {}),
    ],
)
def test_pillow_formats_are_decoded_upright(format, mode, options, orientation):
    corners = Image.fromarray(np.array([[0, 80], [160, 240]], "u1")).resize((256, 128), 0)
    image = corners.convert(mode)
    if mode == "RGBA":
        image.putalpha(254)  # An opaque alpha plane is not stored.
    image.getexif()[0x0112] = orientation
    content = encode_image(image, format, exif=image.getexif().tobytes(), **options)
    expected = ImageOps.exif_transpose(image).convert("RGB")
    assert np.abs(np.array(decode_image(content), int) - expected).mean() < 3


def test_a_16_bit_tiff_is_scaled_and_not_clipped():
    content = encode_image(Image.fromarray(np.full((8, 8), 32768, "u2")), "TIFF")
    assert decode_image(content).getpixel((0, 0)) == pytest.approx([128] * 3, abs=2)


def test_a_tiled_hdr_heic_is_tone_mapped():
    reference_white = Image.new("RGB", (128, 128), (148,) * 3)  # 58% of the PQ signal range.
    content = encode_image(reference_white, "HEIF", tile_size=64, transfer_characteristics=16)
    assert decode_image(content).getpixel((0, 0))[1] > 215


@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_a_separate_alpha_plane_is_applied(format):
    content = encode_image(Image.new("RGBA", (64, 64)), format)
    assert decode_image(content).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_webm_alpha_is_applied(tmp_path, codec):
    pixels = np.zeros((32, 32, 4), "u1")
    pixels[:, 16:, 3] = 255
    with av.open(tmp_path / "a.webm", "w") as output:
        options = {"auto-alt-ref": "0", "g": "5"}
        stream = output.add_stream(codec, 5, options, width=32, height=32, pix_fmt="yuva420p")
        for _ in range(30):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")))
        output.mux(stream.encode(None))
    frames = Media(tmp_path / "a.webm").frames([0, 5])
    assert [frame.time for frame in frames] == [0, 5]
    for frame in frames:
        assert min(frame.image.getpixel((2, 2))) > 245 and max(frame.image.getpixel((29, 2))) < 10


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [("WEBP", "RGB", {}), ("WEBP", "RGBA", {"lossless": True}), ("AVIF", "RGB", {})],
)
def test_an_animation_gives_every_frame(format, mode, options):
    first, *other_images = (Image.new(mode, (64, 32), color) for color in COLORS)
    content = encode_image(
        first, format, save_all=True, append_images=other_images, duration=500, **options
    )
    media = Media(content)
    pixels = [frame.image.getpixel((0, 0)) for frame in media.frames([0, 0.6, 1.1])]
    np.testing.assert_allclose(pixels, COLORS, atol=4)
    assert (media.duration, media.warnings) == (pytest.approx(1.5), [])


def test_further_pages_are_reported():
    page = Image.new("RGB", (8, 8))
    media = Media(encode_image(page, "TIFF", save_all=True, append_images=[page]))
    assert media.warnings == ["Only one of the file's 2 images was read."]


@pytest.mark.parametrize("padding", [b"", bytes(5000)])
def test_a_truncated_jpeg_is_reported(padding):
    noise = np.random.default_rng(0).integers(0, 255, (128, 128, 3), "u1")
    content = encode_image(Image.fromarray(noise), "JPEG")
    for size, warning_count in ((len(content), 0), (len(content) // 2, 1)):
        media = Media(content[:size] + padding)
        media.frames([0])
        assert sum("truncated" in warning for warning in media.warnings) == warning_count


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(orientation):
    corners = Image.fromarray(np.array([[0, 80], [160, 240]], "u1")).resize((64, 32), 0)
    exif = Image.Exif()
    exif[0x0112] = orientation
    photograph = encode_image(corners.convert("RGB"), "JPEG", exif=exif, quality=95)
    [frame] = Media(photograph).frames([0, 1, 99])
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(photograph)))
    np.testing.assert_allclose(np.array(frame.image, int), np.array(expected, int), atol=6)


@pytest.mark.parametrize(("mode", "format"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF")])
def test_transparency_is_composited_on_white(mode, format):
    [frame] = Media(encode_image(Image.new(mode, (8, 8)), format)).frames([0])
    assert frame.image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_tone_mapping_preserves_reference_levels(transfer, grey, white):
    def map_level(signal):
        image = Image.new("RGB", (1, 1), (round(255 * signal),) * 3)
        return apply_tone_mapping(image, transfer).getpixel((0, 0))[1]

    assert map_level(0) == 0
    assert 90 < map_level(grey) < 125
    assert 215 < map_level(white) < map_level(1)


def test_an_appended_gain_map_is_not_a_frame():
    photograph, gain_map = Image.radial_gradient("L"), Image.new("L", (16, 8), 128)
    media = Media(encode_image(photograph, "MPO", save_all=True, append_images=[gain_map]))
    assert [frame.image.size for frame in media.frames([media.duration / 2, 1])] == [(256, 256)]


def test_an_interlaced_frame_keeps_one_field(tmp_path):
    lines = np.zeros((64, 64, 3), "u1")
    lines[::2, :32] = lines[1::2, 32:] = 255  # A white half moves from left to right.
    with av.open(tmp_path / "a.mkv", "w") as output:
        track = output.add_stream("mpeg2video", 25, {"flags": "+ildct"}, width=64, height=64)
        output.mux([*track.encode(av.VideoFrame.from_ndarray(lines, "rgb24")), *track.encode(None)])
    pixels = np.array(Media(tmp_path / "a.mkv").frames([0])[0].image)
    assert pixels.shape == (64, 64, 3)
    assert pixels[:, :28].min() > 220 and pixels[:, 36:].max() < 35


def test_images_are_downscaled_but_never_upscaled():
    media = Media(encode_image(Image.new("L", (7680, 4320)), "JPEG"))
    assert media.frames([0], 512)[0].image.size == (512, 288)
    assert Media(encode_image(Image.new("L", (9, 5)), "PNG")).frames([0], 512)[0].image.size == (
        9,
        5,
    )
