"""Cells that hold an image's path, or the bytes of an image file."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.compiler.schema.inputs import ImageOptions
from pipeline.data.errors import quoted, refuse_any
from pipeline.syntax.urls import ObjectPath, as_path

MOST_PIXELS = 100_000_000  # after resizing
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def pixels(array: pa.Array, shape: tuple[int, ...], folder: Path, options: ImageOptions) -> np.ndarray:
    """[rows, channels, height, width], from 0 to 1."""
    from PIL import Image

    found = np.zeros((len(array), *shape), np.float32)
    problems = [""] * len(array)
    for index, cell in enumerate(array.to_pylist()):
        # Parquet files of images often have a struct of `bytes` and `path`.
        cell = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
        try:
            found[index] = _decoded(_image_file(cell, folder), shape, options)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or "it is damaged, too large or not an image"
            problems[index] = f"cannot read the image {quoted(cell)}: {cause}" if cell else "is missing"
    wrong = np.array([bool(each) for each in problems])
    refuse_any(wrong, problems.__getitem__, "Paths of images are relative to the data file.")
    return found


def _image_file(cell: Any, folder: Path) -> io.BytesIO | Path:
    if isinstance(cell, bytes):
        return io.BytesIO(cell)
    path = as_path(folder / str(cell)) if isinstance(folder, ObjectPath) else folder / str(cell)
    return io.BytesIO(path.read_bytes()) if isinstance(path, ObjectPath) else path


def _decoded(source: Any, shape: tuple[int, ...], options: ImageOptions) -> np.ndarray:
    from PIL import Image, ImageOps

    channels, height, width = shape
    with Image.open(source) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # `convert` would clip these to 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        resize = options.resize or (height, width)
        if isinstance(resize, int):
            shorter = min(image.size)
            resize = resize * image.height // shorter, resize * image.width // shorter
        if resize[0] * resize[1] > MOST_PIXELS:
            raise ValueError("a thin strip has become huge")
        image = image.convert(_MODES[channels]).resize(resize[::-1], Image.Resampling[options.resample.upper()])
    left, top = (image.width - width) // 2, (image.height - height) // 2
    image = image.crop((left, top, left + width, top + height))
    return np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1) / np.float32(255)
