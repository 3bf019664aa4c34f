"""A contact sheet: crops and spectra of videos from all over a store."""

import io
from itertools import groupby, zip_longest
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dfpipe.errors import DfpipeError
from dfpipe.files import has_mark, make_folder, not_ours, replace_file
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import Clip, Video

MAX_VIDEOS = 60
_MARK = "dfpipe info --sheet"
_COLUMNS = 5
_SIDE = 112
_CAPTION = 32


def write_sheet(store: Store, file: Path) -> None:
    """For each video: the first and last frame of its main face's middle clip, and that clip's flicker."""
    if file.suffix.lower() != ".png":
        raise DfpipeError(f"The sheet is a PNG: name a file that ends in .png, not {file}.")
    if file.exists() and not has_mark(file, _MARK):
        raise not_ours(file)
    tiles = []
    for video in _varied([video for video in store.videos() if video.num_clips]):
        clips = store.main_clips(video) or store.clips(video)
        tiles.append(_tile(video, clips[len(clips) // 2]))
    if not tiles:
        raise DfpipeError(f"{store.path} has no clip to show: run `dfpipe extract` first.")
    columns = min(_COLUMNS, len(tiles))
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % columns)
    sheet = np.vstack([np.hstack(tiles[row : row + columns]) for row in range(0, len(tiles), columns)])
    png, text = io.BytesIO(), PngInfo()
    text.add_text("Software", _MARK)
    Image.fromarray(sheet[..., ::-1]).save(png, "PNG", pnginfo=text, compress_level=1)
    make_folder(file.parent)
    replace_file(file, png.getvalue())


def _varied(videos: list[Video]) -> list[Video]:
    """Takes from each kind of video in turn, in the arbitrary but fixed order of their hashes."""

    def kind(video: Video) -> tuple[str, ...]:
        return video.perturbation or "", video.dataset, video.label or "", video.method or ""

    kinds = [list(group) for _, group in groupby(sorted(videos, key=lambda v: (kind(v), v.sha256)), kind)]
    in_turn = [video for turn in zip_longest(*kinds) for video in turn if video]
    return sorted(in_turn[:MAX_VIDEOS], key=kind)


def _tile(video: Video, clip: Clip) -> np.ndarray:
    flicker = clip.spectrum[1:].astype(np.float32).mean(axis=0)
    levels = cv2.convertScaleAbs(flicker, alpha=255 / max(float(np.percentile(flicker, 99)), 1e-6))
    images = [*clip.frames[[0, -1], ..., ::-1], cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA)]
    row = np.hstack([cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) for image in images])
    tile = cv2.copyMakeBorder(row, 4, _CAPTION, 4, 4, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    facts = [video.dataset, video.label, video.method, video.compression, video.perturbation]
    for line, text in enumerate([" ".join(filter(None, facts)), Path(video.path).name]):
        place = 4, _SIDE + 17 + 14 * line
        cv2.putText(
            tile, text.encode(errors="replace").decode(), place, cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 0, 0)
        )
    return tile
