"""An image as the array that a model takes."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# A photograph at full size would make a network's activations fill the memory.
LONGEST_SIDE = 512
MOST_PIXELS = 150_000_000

Source = str | os.PathLike[str] | Image.Image | np.ndarray


def image_planes(source: Source, channels: int) -> tuple[np.ndarray, str]:
    """Float32 planes (channels, H, W) from 0 to 1, upright, and a note on what was done to the image.

    One channel is grey and three are RGB, both over white where the image is transparent. Two and four
    end with the opacity.
    """
    if channels > 4:
        raise ValueError(f"the model takes {channels} channels, but an image has at most 4; pass a tensor")
    image = _upright(source)
    size = image.size
    planes = [Image.fromarray(plane) for plane in _planes(image, channels)]
    for plane in planes:
        plane.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BOX, reducing_gap=None)
    scaled = "" if planes[0].size == size else f", scaled down from {size[1]}×{size[0]}"
    array = np.array([np.asarray(plane) for plane in planes])
    return array, f"The image is {'×'.join(map(str, array.shape))}{scaled}, from 0 to 1 and not normalised."


def _upright(source: Source) -> Image.Image:
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    path = Path(source).expanduser()
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            return ImageOps.exif_transpose(image)
        except UnidentifiedImageError:
            raise ValueError(
                f"{path} is not an image in a format that Pillow reads, such as PNG or JPEG"
            ) from None
        except Image.DecompressionBombError:
            raise ValueError(f"{path} is too large: an image may have {MOST_PIXELS:,} pixels") from None
        except (OSError, SyntaxError, EOFError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None


def _planes(image: Image.Image, channels: int) -> list[np.ndarray]:
    colours = 1 if channels < 3 else 3
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's conversions would clip these at 255
        raw = np.asarray(image)
        planes = [raw.astype(np.float32) / (1 if image.mode == "F" else 65535)] * colours
        opacity = (raw != image.info.get("transparency", np.nan)).astype(np.float32)
    else:
        bands = image.convert("RGBA").convert("LA" if colours == 1 else "RGBA").split()
        *planes, opacity = (np.asarray(band, np.float32) / 255 for band in bands)
    if channels > colours:
        return [*planes, opacity]
    return [plane * opacity + (1 - opacity) for plane in planes]
