"""`paddle.v2.image` and `paddle.utils.image_util`, with which readers prepared pictures.

The first used OpenCV, so its pictures are [height, width, channels] in blue-green-red order. The second used PIL, and
its arrays have the channels first.
"""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from converters.paddle import notes
from converters.paddle.python2 import files, strings
from converters.paddle.python2.library import by_name


def load_image(file: Any, is_color: bool = True) -> np.ndarray:
    with Image.open(file) as opened:
        upright = ImageOps.exif_transpose(opened)
        return np.array(upright.convert("RGB"))[..., ::-1] if is_color else np.array(upright.convert("L"))


def load_image_bytes(bytes: Any, is_color: bool = True) -> np.ndarray:
    return load_image(io.BytesIO(strings.to_bytes(bytes)), is_color)


def _cubic_weights(old: int, new: int) -> np.ndarray:
    """[new, old]: OpenCV's bicubic interpolation, which has a = -0.75, repeats the border and does not blur."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    near, far = (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4)
    weights = np.zeros((new, old))
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), np.where(x <= 1, near, far))
    return weights


def resize_short(im: np.ndarray, size: int) -> np.ndarray:
    height, width = im.shape[:2]
    if height != width:
        notes.warn("legacy's resize_short swapped the new height and width, and so does the conversion of the data")
    new_width, new_height = (size * each // min(height, width) for each in (height, width))
    rows = np.tensordot(_cubic_weights(height, new_height), im, 1)
    resized = np.tensordot(_cubic_weights(width, new_width), rows, (1, 1)).swapaxes(0, 1)
    return (resized.round().clip(0, 255) if im.dtype == np.uint8 else resized).astype(im.dtype)


def to_chw(im: np.ndarray, order: tuple[int, ...] = (2, 0, 1)) -> np.ndarray:
    return im.transpose(order)


def _window(sizes: tuple[int, ...], size: int, at_random: bool) -> tuple[slice, ...]:
    starts = [np.random.randint(each - size + 1) if at_random else (each - size) // 2 for each in sizes]
    return tuple(slice(start, start + size) for start in starts)


def center_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    return im[_window(im.shape[:2], size, at_random=False)]


def random_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    return im[_window(im.shape[:2], size, at_random=True)]


def left_right_flip(im: np.ndarray, is_color: bool = True) -> np.ndarray:
    return im[:, ::-1]


def _per_channel(mean: Any) -> np.ndarray:
    mean = np.asarray(mean, np.float32)
    return mean[:, None, None] if mean.ndim == 1 else mean


def simple_transform(
    im: np.ndarray, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: Any = None
) -> np.ndarray:
    im = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    if is_train and np.random.randint(2) == 0:
        im = left_right_flip(im)
    im = (to_chw(im) if im.ndim == 3 else im).astype(np.float32)
    return im if mean is None else im - _per_channel(mean)


def load_and_transform(filename: str, *arguments: Any, **options: Any) -> np.ndarray:
    """`load_image`, then `simple_transform`. Legacy loaded colours here whatever `is_color` said."""
    return simple_transform(load_image(filename), *arguments, **options)


def resize_image(img: Image.Image, target_size: int) -> Image.Image:
    width, height = (int(each * target_size / min(img.size) + 0.5) for each in img.size)
    return img.resize((width, height), Image.Resampling.LANCZOS)


def flip(im: np.ndarray) -> np.ndarray:
    return im[..., ::-1]


def crop_img(im: np.ndarray, inner_size: int, color: bool = True, test: bool = True) -> np.ndarray:
    lacking = [max(inner_size - each, 0) for each in im.shape[-2:]]
    margins = [(0, 0)] * (im.ndim - 2) + [(each // 2, each - each // 2) for each in lacking]
    padded = np.pad(im.astype(np.float64), margins)
    rows, columns = _window(padded.shape[-2:], inner_size, at_random=not test)
    cropped = padded[..., rows, columns]
    return flip(cropped) if not test and np.random.randint(2) == 0 else cropped


def decode_jpeg(jpeg_string: Any) -> np.ndarray:
    pixels = np.array(Image.open(io.BytesIO(strings.to_bytes(jpeg_string))))
    return to_chw(pixels) if pixels.ndim == 3 else pixels


def preprocess_img(im: np.ndarray, img_mean: Any, crop_size: int, is_train: bool, color: bool = True) -> np.ndarray:
    return (crop_img(im, crop_size, color, not is_train) - img_mean).flatten()


def load_meta(meta_path: str, mean_img_size: int, crop_size: int, color: bool = True) -> np.ndarray:
    square = mean_img_size, mean_img_size
    mean = np.load(meta_path)["data_mean"].reshape((3, *square) if color else square)
    return mean[..., *_window(square, crop_size, at_random=False)].astype(np.float32)


V2_NAMES = by_name(load_image, load_image_bytes, simple_transform, load_and_transform)
V2_NAMES |= by_name(resize_short, to_chw, center_crop, random_crop, left_right_flip)
V1_NAMES = by_name(resize_image, flip, crop_img, decode_jpeg, preprocess_img, load_meta)
V1_NAMES |= {"load_image": lambda img_path, is_color=True: Image.open(img_path)}
V1_NAMES |= {"np": np, "Image": Image, "StringIO": files.StringFile}  # by `import *`
