"""Pictures as data URIs, so that a page is one file."""

from base64 import b64encode

import cv2
import numpy as np


def data_uri(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(image).decode()}"


def picture(rgb: np.ndarray) -> str:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 88])
    return data_uri(jpeg.tobytes(), "jpeg")
