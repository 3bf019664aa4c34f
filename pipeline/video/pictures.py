"""Pictures and animations, read with Pillow as videos. FFmpeg does not decode animated WebP."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import av
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from dfpipe.errors import VideoError
from dfpipe.pipeline.video.frame import DecodedFrame
from dfpipe.pipeline.workers import heartbeat
from dfpipe.records import VideoFacts

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")
_ANIMATED_FORMATS = ("PNG", "WEBP", "GIF", "AVIF")  # the further pictures of a JPEG or a TIFF are no frames
_DATE_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.DateTime)
_DAMAGED = "the picture is damaged or cut off"
# Browsers show a frame this long where the file asks for 10 ms or less.
_DEFAULT_MILLISECONDS = 100


class PictureDecoder:
    """Has a VideoDecoder's methods. Frames are turned upright as their orientation tag asks."""

    pixel_aspect = 1.0
    duration_seconds = None  # an animation has no header that tells

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        is_animated = image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)
        self.estimated_frames: int = image.n_frames if is_animated else 1  # type: ignore[attr-defined]
        self.fault: str | None = None
        self.num_frames = 0
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
        self.facts = VideoFacts(
            *image.size,
            codec=kind,
            container=kind,
            bit_rate=None,
            frame_rate=None,
            duration_seconds=None,
            dates={tag.name: str(tags[tag]) for tag in _DATE_TAGS if tags.get(tag)},
            is_picture=not is_animated,
        )

    def pictures(self, start_seconds: float = 0) -> Iterator[DecodedFrame]:
        seconds = 0.0
        for index in range(self.estimated_frames):
            heartbeat()
            try:
                with _reading():
                    self._image.seek(index)
                    pixels = _rgb(ImageOps.exif_transpose(self._image))
            except VideoError as error:
                self.fault = str(error)
                return
            self.num_frames += 1
            if seconds >= start_seconds:
                yield DecodedFrame(av.VideoFrame.from_numpy_buffer(pixels, format="rgb24"), index, seconds)
            milliseconds = self._image.info.get("duration", 0)
            seconds += (milliseconds if milliseconds > 10 else _DEFAULT_MILLISECONDS) / 1000
        if not self.facts.is_picture:
            rate = round(self.estimated_frames / seconds, 3)
            self.facts = replace(self.facts, frame_rate=rate, duration_seconds=round(seconds, 4))


def open_picture(file: BinaryIO) -> PictureDecoder | None:
    """None where the file holds something else."""
    if os.fsdecode(file.name).lower().endswith((".mjpeg", ".mjpg")):  # a video that starts as a JPEG does
        return None
    with _reading():
        try:
            return PictureDecoder(Image.open(file, formats=_FORMATS))
        except UnidentifiedImageError:
            return None


@contextmanager
def _reading() -> Iterator[None]:
    """Turns Pillow's many errors into a video's reason. Those of the disk pass, since they may not last."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd tags, mostly
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise VideoError(
            f"the picture has more than the limit of {Image.MAX_IMAGE_PIXELS:,} pixels"
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, RuntimeError, struct.error) as error:
        if getattr(error, "errno", None):
            raise
        raise VideoError(_DAMAGED) from None


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # what lies under transparent pixels is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))
