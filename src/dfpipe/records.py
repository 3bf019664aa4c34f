"""The sizes, choices and records that pass between the catalogue, extraction, the store and the detectors.

It is light to import, since the command line reads its choices here.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

CLIP_FRAMES = 32
CROP_SIZE = 224
DEFAULT_COMPRESSION = "c23"  # of FaceForensics++, which the papers use
SPECTRUM_BINS = CLIP_FRAMES // 2
STILL_SIZE = 256
# Raise it with any change that gives a video other pixels, tracks or people. Release 0.1.0 had 1.
EXTRACTOR = 2

Crop = Literal["aligned", "box"]
Residual = Literal["wrapped", "signed"]
Faces = Literal["insightface", "cascade"]
Device = Literal["auto", "cpu", "cuda"]
Size = Literal["paper", "tiny"]
Split = Literal["train", "val", "test"]
Label = Literal["real", "fake"]
Status = Literal["ok", "partial", "no_face", "too_short", "failed"]


@dataclass(frozen=True)
class Settings:
    """What a store was made with, and so what a model trained on it must be fed."""

    crop: Crop = "aligned"
    residual: Residual = "wrapped"
    faces: Faces = "insightface"

    def __str__(self) -> str:
        return f"{self.crop} crops, {self.residual} residual, {self.faces} faces"


@dataclass(slots=True)
class Entry:
    """What a data set says about one video file that is on disk. None means that it does not say."""

    path: str  # POSIX, relative to the data set's root; it may start with "../"
    label: Label | None
    split: Split | None
    group: str  # videos made from the same footage; unique across data sets unless they share that footage
    method: str | None = None  # the forgery tool
    original: str | None = None  # `path` of the real video that this fake was made from, on disk or not
    compression: str | None = None


@dataclass
class Listing:
    """A data set as it was found, in every split and compression. Its test protocol is its `test` entries."""

    name: str
    root: Path  # absolute
    entries: list[Entry]
    source: str  # the `--dataset` value that lists it again: a known name, or an absolute path
    official_split: bool = False
    protocol: dict[str, int] = field(default_factory=dict)  # its full size: "real", and each method or "fake"
    test_max_clips: int = 0  # clips a face that the protocol scores; 0 is all
    notes: list[str] = field(default_factory=list)  # what is missing from the download, for the user


@dataclass(slots=True)
class Video:
    """An entry that has been through extraction, clean or under one perturbation."""

    dataset: str
    path: str
    label: Label | None
    split: Split | None
    group: str
    method: str | None
    original: str | None
    compression: str | None
    perturbation: str | None  # "noise:3"
    status: Status
    reason: str | None
    num_clips: int
    sha256: str | None  # of the file; None where it could not be read
    folder: str | None  # of its pixels, within the store; it changes whenever they do
    num_stills: int = 0  # a video of extractor 1 has none until they are added, in the same folder
    extractor: int = EXTRACTOR  # the version of the code that made its clips
    dropped_clips: Mapping[str, int] = field(default_factory=dict)  # see `Outcome`

    @property
    def id(self) -> str:
        """Unique in a store."""
        return f"{self.dataset}/{self.path}" + (f"@{self.perturbation}" if self.perturbation else "")


@dataclass(eq=False)
class Clip:
    """32 consecutive frames of one face. A stored clip reads its arrays on each use, and keeps none."""

    track: int
    start_frame: int
    start_seconds: float
    end_seconds: float  # when the frame after its last is due
    transform: np.ndarray  # 2 x 3, from the upright, square-pixel frame to the crop
    face_width: float  # in pixels of that frame
    motion: list[float]  # the mean change in gray level between each two neighbouring crops
    arrays: Mapping[str, np.ndarray] = field(repr=False)

    @property
    def frames(self) -> np.ndarray:
        """uint8 (32, 224, 224, 3), RGB."""
        return self.arrays["frames"]

    @property
    def spectrum(self) -> np.ndarray:
        """float16 (16, 224, 224)."""
        return self.arrays["spectrum"]


@dataclass(eq=False)
class Still:
    """One frame of one face, in the wide crop of frame-based detectors. A stored one is read on each use."""

    track: int
    frame: int
    seconds: float
    face_width: float  # in pixels of the upright, square-pixel frame
    transform: np.ndarray  # 2 x 3, from that frame to the still
    box: tuple[float, float, float, float]  # the face's left, top, right and bottom in that frame
    arrays: Mapping[str, np.ndarray] = field(repr=False)

    @property
    def image(self) -> np.ndarray:
        """uint8 (256, 256, 3), RGB."""
        return self.arrays["stills"]


@dataclass
class Person:
    """The tracks that show one face, across cuts and breaks."""

    number: int  # from 0. Those who count come first, and the first of them is the video's main person.
    tracks: tuple[int, ...]
    spans: list[tuple[float, float]]  # the seconds in which they are in view
    reason: str | None = None  # why this face does not count at all; None where it counts


@dataclass(frozen=True)
class VideoFacts:
    """What a file says of itself. None means that it does not say."""

    width: int  # as a player shows it
    height: int
    codec: str
    container: str
    bit_rate: int | None  # in bits a second
    frame_rate: float | None
    duration_seconds: float | None
    dates: dict[str, str]  # by the name of the tag, as they are written there
    is_picture: bool


@dataclass
class Outcome:
    """How turning one video into clips and stills went."""

    status: Status
    reason: str | None = None
    num_clips: int = 0
    num_frames: int = 0  # decoded
    max_clips: int = 0  # the limit that stopped decoding; 0 where the video was read to its end
    # 16 x 16 gray levels of the whole frame that starts the first clip, or else of the first still's
    thumbnail: list[int] | None = None
    traces: Sequence[str] | None = None  # see `Fingerprint`; None in format 1, which kept none
    num_stills: int = 0
    people: list[Person] = field(default_factory=list)
    # The clips that were begun and then broken off, by what broke them.
    dropped_clips: dict[str, int] = field(default_factory=dict)
