import numpy as np
import pytest
from PIL import Image

from conv_explorer.explanation import images
from conv_explorer.explanation.images import image_planes

GREY = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)
COLOURS = np.stack([GREY, 255 - GREY, GREY // 3], -1)


def through_file(image, folder, name="mes photos é.png", channels=3, **options):
    image.save(folder / name, **options)
    return image_planes(folder / name, channels)[0]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(GREY), [GREY / 255] * 3),
        (Image.fromarray(GREY > 100), [GREY > 100] * 3),
        (Image.fromarray(GREY.astype(np.uint16) * 256 + 7), [(GREY * 256.0 + 7) / 65535] * 3),
        (Image.fromarray(COLOURS), COLOURS.transpose(2, 0, 1) / 255),
        (Image.fromarray(COLOURS).quantize(), COLOURS.transpose(2, 0, 1) / 255),
        (Image.fromarray(np.dstack([0 * COLOURS, GREY])), [1 - GREY / 255] * 3),
        (Image.fromarray(np.dstack([0 * GREY, GREY])), [1 - GREY / 255] * 3),
    ],
    ids=["grey", "one bit", "16 bits", "RGB", "palette", "RGBA over white", "grey over white"],
)
def test_each_kind_of_png_opens_with_the_values_that_one_sees(image, expected, tmp_path):
    planes = through_file(image, tmp_path)
    assert planes.dtype == np.float32
    assert np.allclose(planes, expected, rtol=0, atol=1e-6)


def test_a_palettes_transparent_colour_is_white(tmp_path):
    image = Image.fromarray(COLOURS).quantize()
    assert (through_file(image, tmp_path, transparency=image.getpixel((0, 0)))[:, 0, 0] == 1).all()


def test_the_image_gets_the_channels_that_the_model_takes(tmp_path):
    image = Image.fromarray(np.dstack([COLOURS, GREY]))
    assert np.allclose(through_file(image, tmp_path, channels=4)[3], GREY / 255)
    grey = through_file(Image.fromarray(COLOURS), tmp_path, channels=1)
    assert np.allclose(grey, COLOURS @ [0.299, 0.587, 0.114] / 255, atol=1 / 255)
    with pytest.raises(ValueError, match="takes 16 channels"):
        image_planes(image, 16)


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "L"])
def test_a_jpeg_is_turned_as_its_exif_says(mode, tmp_path):
    stored = np.zeros((16, 32), np.uint8)
    stored[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be seen upright, turn it clockwise
    planes = through_file(Image.fromarray(stored).convert(mode), tmp_path, "photo.JPG", exif=exif)
    assert np.allclose(planes, np.rot90(stored, -1) / 255, atol=0.05)


def test_a_large_image_is_scaled_down_and_says_so():
    planes, note = image_planes(Image.new("L", (2048, 1024), 51), 1)
    assert planes.shape == (1, 256, 512)
    assert np.allclose(planes, 0.2)
    assert "scaled down from 1024×2048" in note


def test_a_file_that_cannot_be_used_gets_a_message_that_names_the_cause(tmp_path, monkeypatch):
    path = tmp_path / "picture.png"
    with pytest.raises(FileNotFoundError, match=r"picture\.png"):
        image_planes(path, 3)
    path.write_text("words")
    with pytest.raises(ValueError, match="not an image"):
        image_planes(path, 3)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match="damaged"):
        image_planes(path, 3)
    monkeypatch.setattr(images, "MOST_PIXELS", 4000)
    with pytest.raises(ValueError, match="too large: an image may have 4,000 pixels"):
        image_planes(path, 3)
