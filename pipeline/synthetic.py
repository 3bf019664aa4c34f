"""Synthetic talking-head videos for the demo, made from two portraits that our dependencies ship."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np

SIDE = 160
PAIRS = {"train": 12, "val": 5, "test": 7}


@dataclass(frozen=True)
class Portrait:
    image: np.ndarray  # RGB
    centre: tuple[float, float]  # of the face
    face_width: float


@cache
def portraits() -> tuple[Portrait, Portrait]:
    """Eileen Collins (NASA) and Grace Hopper (US Navy), both in the public domain."""
    from matplotlib import cbook
    from skimage import data

    hopper = cv2.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)), cv2.IMREAD_COLOR_RGB)
    assert hopper is not None
    return Portrait(data.astronaut(), (224, 120), 92), Portrait(hopper, (265, 220), 180)


def make_dataset(folder: Path) -> Path:
    """Writes a CSV, and pairs of a real and a fake video, each with its own framing, motion and noise."""
    rows = ["path,label,split,method,original"]
    splits = [split for split, count in PAIRS.items() for _ in range(count)]
    for seed, split in enumerate(splits):
        real, fake = f"real/{seed:02}.mp4", f"fake/{seed:02}.mp4"
        write_video(folder / real, head_frames(seed))
        write_video(folder / fake, head_frames(seed, forged=True))
        rows += [f"{real},real,{split},,", f"{fake},fake,{split},reblended,{real}"]
    (folder / "synthetic.csv").write_text("\n".join(rows) + "\n")
    return folder / "synthetic.csv"


def head_frames(seed: int, *, forged: bool = False, num_frames: int = 64) -> Iterator[np.ndarray]:
    """A portrait that sways and turns, under sensor noise."""
    random, forger = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    portrait = portraits()[seed % 2]
    width, gain, grain = random.uniform(62, 78), random.uniform(0.8, 1.1), random.uniform(2, 4)
    home = SIDE / 2 + random.uniform(-12, 12, 2)
    speeds, phases = random.uniform(0.05, 0.25, 3), random.uniform(0, 2 * np.pi, 3)
    zoom = width / portrait.face_width
    image = cv2.resize(portrait.image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    centre = np.multiply(portrait.centre, zoom)
    for time in range(num_frames):
        across, down, turn = np.sin(speeds * time + phases) * [4, 3, 3]
        place = home + np.array([across, down])
        move = cv2.getRotationMatrix2D(centre.tolist(), turn, 1)
        move[:, 2] += place - centre
        frame = cv2.warpAffine(image, move, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT) * np.float32(gain)
        frame += grain * random.standard_normal((SIDE, SIDE, 1), np.float32)
        if forged:
            frame = _reblend(frame, place, width, forger)
        yield frame.clip(0, 255).round().astype(np.uint8)


def write_video(file: Path, frames: Iterable[np.ndarray]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    frames = iter(frames)
    first = next(frames)
    with file.open("wb") as out, av.open(out, "w", "mp4") as container:
        stream = container.add_stream(
            "libx264",
            30,
            options={"crf": "18", "preset": "veryfast", "x264-params": "cpu-independent=1:threads=1"},
        )
        stream.height, stream.width = first.shape[:2]
        for frame in chain([first], frames):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(frame).reformat(format="yuv420p", threads=1))
            )
        container.mux(stream.encode())


def _reblend(frame: np.ndarray, centre: np.ndarray, width: float, random: np.random.Generator) -> np.ndarray:
    """As in a face swap, each frame's inner face is made anew, small and a little off, and pasted back."""
    small = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    back = np.column_stack([2 * np.eye(2), random.normal(0.5, 0.5, 2)])
    face = cv2.warpAffine(small, back, (SIDE, SIDE), flags=cv2.INTER_CUBIC) * random.normal(1, 0.012, 3)
    y, x = np.indices((SIDE, SIDE))
    distance = np.hypot((x - centre[0]) / (0.42 * width), (y - centre[1]) / (0.5 * width))
    return frame + np.clip((1 - distance) * 5, 0, 1)[..., None] * (face - frame)
