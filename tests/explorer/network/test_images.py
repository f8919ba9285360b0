import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from torch import nn

import conv_explorer as ce
from conv_explorer.explorer.network import images
from conv_explorer.explorer.network.images import image_planes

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


def seen_by(model, image):
    return np.asarray(ce.explore_model(model, image).story.value("input"))


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "u2", ">u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
)
@pytest.mark.parametrize("layout", ["HWC", "CHW", "1HWC", "HW"])
def test_an_array_of_any_dtype_and_layout_reaches_the_model(dtype, layout):
    planes = np.random.default_rng(0).integers(0, 100, (3, 5, 6)).astype(dtype)
    last = planes.transpose(1, 2, 0)
    array = {"HWC": last, "CHW": planes, "1HWC": last[None], "HW": planes[0]}[layout]
    white = 1 if dtype[0] in "?f" else 65535 if "u2" in dtype else 255
    model = nn.Sequential(nn.BatchNorm2d(3, eps=1e-12), nn.Conv2d(3, 2, 3)).eval()  # which needs a batch
    expected = (planes[[0, 0, 0]] if layout == "HW" else planes).astype(float) / white
    assert np.allclose(seen_by(model, array), expected[None], rtol=1e-6, atol=0)


def test_an_array_that_the_model_takes_is_not_read_as_an_image():
    points = np.random.default_rng(0).integers(0, 100, (5, 6, 3))
    model = nn.Sequential(nn.Unflatten(0, (5, 1)), nn.Conv2d(1, 2, 3))
    assert np.array_equal(seen_by(model, points), points[:, None])


def test_a_colour_array_becomes_grey_over_white():
    planes, note = image_planes(np.dstack([COLOURS, GREY]).astype(np.uint16) * 257, 1)
    assert np.allclose(planes, COLOURS @ [0.299, 0.587, 0.114] / 255 * GREY / 255 + 1 - GREY / 255, atol=1e-6)
    assert "channels last" in note


def write_tiff(path, row):
    """By hand, because Pillow writes few of the sample formats that it reads."""
    tags = {256: len(row), 257: 1, 258: 8 * row.itemsize, 262: 1, 273: 8, 279: row.nbytes}
    tags[339] = " uif".index(row.dtype.kind)
    table = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + row.nbytes)
    path.write_bytes(header + row.tobytes() + struct.pack("<H", len(tags)) + table + bytes(4))


@pytest.mark.parametrize(
    ("dtype", "values", "white", "note"),
    [
        ("f4", [-3, 239], 1, "with values from -3 to 239"),
        ("f4", [0.5, np.nan, np.inf], 1, "with values from 0.5 to 0.5, NaN or infinite in 2 of its cells"),
        ("f4", [np.nan], 1, "NaN or infinite in 1 of its cells"),
        ("i1", [-51, 102], 255, "divided by 255, with values from -0.2 to 0.4"),
        ("i2", [-13107, 0], 65535, "divided by 65,535, with values from -0.2 to 0"),
        ("u2", [0, 13107], 65535, "divided by 65,535, with values from 0 to 0.2"),
        ("i4", [-(2**31), 2**30], 2**31, "divided by 2,147,483,648, with values from -1 to 0.5"),
        ("u4", [10**9, 4 * 10**9], 4e9, "divided by 4,000,000,000, with values from 0.25 to 1"),
    ],
)
def test_the_note_tells_what_became_of_the_values(dtype, values, white, note, tmp_path):
    write_tiff(tmp_path / "a.tif", row := np.array(values, "<" + dtype))
    for source in (tmp_path / "a.tif", row[None]):
        planes, said = image_planes(source, 1)
        np.testing.assert_allclose(planes[0, 0], np.array(values) / white, rtol=1e-6)
        assert said == f"The image is 1×1×{len(values)}, {note}, and not normalised."


def test_a_dark_16_bit_pgm_stays_dark(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 1 1 65535 \x00\xff")
    assert np.allclose(image_planes(tmp_path / "a.pgm", 1)[0], 255 / 65535)


def test_a_16_bit_colour_png_says_that_it_lost_bits(tmp_path):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\0" + struct.pack(">3H", 0, 13107, 65535))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND"))))
    planes, note = image_planes(tmp_path / "a.png", 3)
    assert np.allclose(planes.ravel(), [0, 0.2, 1]) and "cut from 16 bits to 8" in note


@pytest.mark.parametrize("shape", [(), (7,), (0, 7), (5, 6, 7), (2, 3, 6, 7)])
def test_an_array_that_is_no_image_is_refused_with_its_shape(shape):
    with pytest.raises(ValueError, match=r"an image is \(H, W\).* has shape"):
        ce.explore_model(nn.Conv2d(3, 2, 1), np.zeros(shape, np.uint8))


def test_an_opacity_beyond_1_is_refused():
    with pytest.raises(ValueError, match="opacity, from 0 to 1, but it goes from 255"):
        image_planes(np.full((5, 6, 4), 255.0), 3)
