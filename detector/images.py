"""Pictures to the bytes of an image file, and back."""

import io

import cv2
import numpy as np


def encode_jpeg(rgb: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[
        1
    ].tobytes()


def decode_jpeg(data: bytes) -> np.ndarray:
    rgb = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert rgb is not None
    return rgb


def encode_animation(frames: np.ndarray, seconds: float) -> bytes:
    """A WebP that loops over uint8 RGB frames. Unlike a video, any browser shows it as a picture."""
    from PIL import Image

    first, *rest = map(Image.fromarray, frames)
    duration = max(20, round(1000 * seconds / len(frames)))  # browsers slow shorter frames down to 100 ms
    first.save(
        file := io.BytesIO(),
        "WEBP",
        save_all=True,
        append_images=rest,
        duration=duration,
        quality=80,
        method=0,
    )
    return file.getvalue()
