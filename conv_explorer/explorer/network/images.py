"""An image as the array that a model takes."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# A photograph at full size would make a network's activations fill the memory.
LONGEST_SIDE = 512
MOST_PIXELS = 150_000_000
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # the share of red, green and blue in grey, as in Pillow

Source = str | os.PathLike[str] | Image.Image | np.ndarray


def image_planes(source: Source, channels: int) -> tuple[np.ndarray, str]:
    """Float32 planes (channels, H, W), upright, and a note on what was done to the image.

    One channel is grey and three are RGB, both over white where the image is transparent. Two and four
    end with the opacity.
    """
    if channels > 4:
        raise ValueError(f"the model takes {channels} channels, but an image has at most 4; pass a tensor")
    if isinstance(source, np.ndarray):
        bands, done = _of_array(np.asarray(source))
    elif isinstance(source, Image.Image):
        bands, done = _of_image(source, grey=channels < 3)
    else:
        bands, done = _of_file(Path(source).expanduser(), grey=channels < 3)
    size, white = bands[0].shape, _white(bands)
    with np.errstate(all="ignore"):  # the note counts what is not finite
        bands = [band.astype(np.float32) / (1 if band.dtype == bool else white) for band in bands]
        planes = [Image.fromarray(plane) for plane in _mixed(bands, channels)]
    for plane in planes:
        plane.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BOX, reducing_gap=None)
    array = np.array([np.asarray(plane) for plane in planes])
    if array.shape[1:] != size:
        done.append(f"scaled down from {size[0]}×{size[1]}")
    if white != 1:
        done.append(f"divided by {white:,}")
    finite = array[np.isfinite(array)]
    if finite.size:
        done.append(f"with values from {finite.min():.4g} to {finite.max():.4g}")
    if finite.size < array.size:
        done.append(f"NaN or infinite in {array.size - finite.size:,} of its cells")
    return array, f"The image is {'×'.join(map(str, array.shape))}, {', '.join(done)}, and not normalised."


def has_image_shape(array: np.ndarray) -> bool:
    """Whether it is (H, W), (H, W, C) or (C, H, W) with up to 4 channels, perhaps in a batch of one."""
    shape = array.shape[1:] if array.ndim == 4 and len(array) == 1 else array.shape
    return array.size > 0 and (len(shape) == 2 or (len(shape) == 3 and min(shape[0], shape[2]) <= 4))


def _of_array(array: np.ndarray) -> tuple[list[np.ndarray], list[str]]:
    if not has_image_shape(array):
        raise ValueError(
            "an image is (H, W), (H, W, C) or (C, H, W), not empty and with at most 4 channels, but this "
            f"array of {array.dtype} has shape {array.shape}; for a batch or more channels, pass a tensor"
        )
    if array.ndim == 2:
        return [array], []
    array = array[0] if array.ndim == 4 else array
    if array.shape[2] <= 4:
        return list(np.moveaxis(array, 2, 0)), ["read with its channels last"]
    return list(array), ["read with its channels first"]


def _of_image(image: Image.Image, grey: bool) -> tuple[list[np.ndarray], list[str]]:
    stored = str(getattr(image, "tile", ""))  # how the file holds its pixels, until they are loaded
    done = (
        ["cut from 16 bits to 8 by Pillow"] if image.mode[0] != "I" and re.search(";16[BLN]", stored) else []
    )
    upright = ImageOps.exif_transpose(image)
    # Pillow has one mode for signed and unsigned numbers of a size. A TIFF's SampleFormat tells which.
    signed = image.format == "TIFF" and getattr(image, "tag_v2", {}).get(339) == (2,)
    if not (signed or image.mode[0] in "FI"):  # Pillow's conversions would clip those to 0…255
        return list(map(np.asarray, upright.convert("RGBA").convert("LA" if grey else "RGBA").split())), done
    raw = np.asarray(upright)
    if image.format == "TIFF" and image.mode != "F":
        raw = raw.astype(f"{'i' if signed else 'u'}{raw.itemsize}")
    elif image.format == "PPM" and image.mode == "I":
        raw = raw.astype(np.uint16)
    return [raw, raw != image.info.get("transparency", np.nan)], done


def _of_file(path: Path, grey: bool) -> tuple[list[np.ndarray], list[str]]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return _of_image(image, grey)
        except UnidentifiedImageError:
            raise ValueError(
                f"{path} is not an image in a format that Pillow reads, such as PNG or JPEG; "
                "read it with another library, and pass the array"
            ) from None
        except Image.DecompressionBombError:
            raise ValueError(f"{path} is too large: an image may have {MOST_PIXELS:,} pixels") from None
        except (OSError, SyntaxError, EOFError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None


def _white(bands: list[np.ndarray]) -> int:
    """What to divide by. Only uint8 and uint16 tell by their type: wider ones often hold as few bits."""
    dtype = bands[0].dtype
    if dtype.kind in "bf":
        return 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(np.iinfo(dtype).max)
    largest = max(max(int(band.max()), -int(band.min())) for band in bands)
    return 255 if largest <= 255 else max(largest, 65535)


def _mixed(bands: list[np.ndarray], channels: int) -> list[np.ndarray]:
    """Grey or RGB, either with or without opacity, as `channels` planes."""
    *colours, opacity = bands if len(bands) in (2, 4) else [*bands, np.ones_like(bands[0])]
    if channels < 3 and len(colours) == 3:
        colours = [np.dstack(colours) @ _LUMA]
    elif channels >= 3 and len(colours) == 1:
        colours *= 3
    if channels in (2, 4):
        return [*colours, opacity]
    if opacity.min() < 0 or opacity.max() > 1:
        raise ValueError(
            f"the last of an image's {len(bands)} channels is its opacity, from 0 to 1, but it goes from "
            f"{opacity.min():.4g} to {opacity.max():.4g}; scale it or leave it out"
        )
    return [colour * opacity + (1 - opacity) for colour in colours]
