"""One video to its clips, for `extract` and `scan` alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np

from dfpipe.errors import VideoError, reading_source
from dfpipe.fingerprint import TraceBuilder
from dfpipe.pipeline.clip_limit import ClipLimit
from dfpipe.pipeline.faces.crops import clip_transform, cut_crops, find_jump, measure_motion
from dfpipe.pipeline.faces.detectors import load_face_detector, overlaps
from dfpipe.pipeline.faces.tracker import MIN_OVERLAP, Tracker
from dfpipe.pipeline.spectrum.device import with_spectra
from dfpipe.pipeline.video.decode import Decoder, open_video
from dfpipe.pipeline.video.frame import Frame
from dfpipe.pipeline.video.perturb import perturbed_frames
from dfpipe.pipeline.video.shots import read_frames
from dfpipe.records import CLIP_FRAMES, Clip, Device, Outcome, Settings


@dataclass
class ClipStream:
    """Iterate it once for the clips, in the order in which they end; then read `outcome`.

    Raises TransientError where the file cannot be read at all, which may pass and so is no outcome.
    """

    path: Path
    settings: Settings
    max_clips: int = 0  # decoding stops once a face has this many; 0 is all
    spread: bool = False  # take them evenly from the whole video, and not from its start
    perturbation: str | None = None
    seed: int = 0
    device: Device = "cpu"
    face_model: Path | None = None
    outcome: Outcome = field(init=False)
    duration_seconds: float | None = field(init=False, default=None)

    def __iter__(self) -> Iterator[Clip]:
        self.outcome = Outcome("ok")
        self._detector = load_face_detector(self.settings.faces, self.face_model)
        self._numbers = count()
        self._saw_face = False
        tracer = TraceBuilder()
        try:
            with reading_source(), open_video(Path(self.path)) as decoder:
                self.duration_seconds = decoder.duration_seconds
                long = (
                    self.duration_seconds and decoder.estimated_frames >= (self.max_clips + 1) * CLIP_FRAMES
                )
                clips = (
                    self._spread(decoder) if self.spread and self.max_clips and long else self._first(decoder)
                )
                for clip in with_spectra(clips, self.settings.residual, self.device):
                    self.outcome.num_clips += 1
                    tracer.add(clip)
                    yield clip
                self.outcome.traces = tracer.traces()
                self._conclude(decoder)
        except VideoError as error:
            self.outcome = Outcome("failed", str(error))

    def _first(self, decoder: Decoder) -> Iterator[Clip]:
        limit = ClipLimit(self.max_clips)
        for clips in self._clips_by_frame(self._frames(decoder)):
            for clip, _ in clips:
                if limit.is_reached_by(clip):
                    self.outcome.max_clips = self.max_clips
                yield clip
            if self.outcome.max_clips:
                return

    def _spread(self, decoder: Decoder) -> Iterator[Clip]:
        """A face keeps its number from one stretch to the next where it is in the same place."""
        stretch = decoder.estimated_frames // self.max_clips
        places: dict[int, np.ndarray] = {}
        for step in range(self.max_clips):
            frames = self._frames(decoder, step * (self.duration_seconds or 0) / self.max_clips)
            before, places = places, {}
            for clips in self._clips_by_frame(islice(frames, min(stretch, 4 * CLIP_FRAMES))):
                for clip, box in clips:
                    same = (n for n, old in before.items() if overlaps(old[None], box[None]) >= MIN_OVERLAP)
                    clip.track = next((number for number in same if number not in places), clip.track)
                    places[clip.track] = box
                    yield clip
                if places:
                    break

    def _frames(self, decoder: Decoder, start_seconds: float = 0) -> Iterator[Frame]:
        frames = read_frames(decoder, start_seconds)
        return perturbed_frames(frames, self.perturbation, seed=self.seed) if self.perturbation else frames

    def _clips_by_frame(self, frames: Iterable[Frame]) -> Iterator[Iterator[tuple[Clip, np.ndarray]]]:
        for frame in frames:
            if frame.starts_shot:
                tracker = Tracker(self._detector, self._numbers)
            tracker.advance(frame)
            self._saw_face |= bool(tracker.tracks)
            yield self._finished_clips(tracker)

    def _finished_clips(self, tracker: Tracker) -> Iterator[tuple[Clip, np.ndarray]]:
        """Each with its face's mean box. They are cut one by one, so a crowd's crops are never all held."""
        for track in tracker.tracks:
            while track.last_seen >= track.end:
                indices = np.arange(track.start, track.end + 1)
                frames, faces = [tracker.frames[index] for index in indices.tolist()], track.faces(indices)
                transform = clip_transform(faces, self.settings.crop)
                crops = cut_crops(frames, transform)
                motion = measure_motion(crops)
                if jump := find_jump(motion):
                    track.number = next(self._numbers)
                    track.begin_clip(track.start + jump)
                    continue
                box, seconds = faces[:, :4].mean(axis=0), frames[-1].seconds - frames[0].seconds
                clip = Clip(
                    track=track.number,
                    start_frame=track.start,
                    start_seconds=round(frames[0].seconds, 4),
                    end_seconds=round(frames[-1].seconds + seconds / (CLIP_FRAMES - 1), 4),
                    transform=transform,
                    face_width=round(float(box[2] - box[0]), 1),
                    motion=motion.round(2).tolist(),
                    arrays={"frames": crops},
                )
                self.outcome.thumbnail = self.outcome.thumbnail or _thumbnail(frames[0])
                track.begin_clip(track.end + 1)
                yield clip, box

    def _conclude(self, decoder: Decoder) -> None:
        outcome = self.outcome
        outcome.num_frames = decoder.num_frames
        if decoder.fault:
            outcome.status, outcome.reason = "partial" if outcome.num_clips else "failed", decoder.fault
        elif outcome.num_clips:
            return
        elif not decoder.num_frames:
            outcome.status, outcome.reason = "failed", "no frame could be decoded"
        elif decoder.num_frames < CLIP_FRAMES:
            outcome.status, outcome.reason = "too_short", f"the video has under {CLIP_FRAMES} frames"
        elif self._saw_face:
            outcome.status, outcome.reason = "too_short", f"no face stays for {CLIP_FRAMES} unbroken frames"
        else:
            outcome.status, outcome.reason = "no_face", "no face found"


def _thumbnail(frame: Frame) -> list[int]:
    shrink = np.diag([128 / frame.geometry.width, 128 / frame.geometry.height]) @ np.eye(2, 3)
    gray = cv2.cvtColor(frame.preview(shrink, (128, 128)), cv2.COLOR_RGB2GRAY)
    return list(cv2.resize(gray, (16, 16), interpolation=cv2.INTER_AREA).tobytes())
