"""One video to its clips, stills and people, for `extract` and `scan` alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from dfpipe.errors import VideoError, reading_source
from dfpipe.fingerprint import TraceBuilder
from dfpipe.pipeline.clip_limit import ClipLimit
from dfpipe.pipeline.faces.cutter import Cutter
from dfpipe.pipeline.faces.detectors import load_face_detector
from dfpipe.pipeline.faces.track import LOSSES
from dfpipe.pipeline.spectrum.device import with_spectra
from dfpipe.pipeline.video.decode import Decoder, open_video
from dfpipe.pipeline.video.frame import Frame
from dfpipe.pipeline.video.perturb import perturbed_frames
from dfpipe.pipeline.video.shots import read_frames
from dfpipe.records import CLIP_FRAMES, Clip, Device, Outcome, Settings, Still, VideoFacts


@dataclass
class ClipStream:
    """Iterate it once for the clips, or its `items()` for the stills too; then read `outcome`.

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
    spectra: bool = True  # whether clips have the array "spectrum"
    clip_arrays: bool = True  # whether clips have any array
    previews: bool = False  # whether stills have the array "preview": the bytes of a JPEG of the whole frame
    outcome: Outcome = field(init=False)
    _decoder: Decoder | None = field(init=False, default=None)

    @property
    def facts(self) -> VideoFacts | None:
        """None until the file is open, and where it cannot be opened."""
        return self._decoder.facts if self._decoder else None

    @property
    def duration_seconds(self) -> float | None:
        return self.facts.duration_seconds if self.facts else None

    def __iter__(self) -> Iterator[Clip]:
        return (item for item in self.items() if isinstance(item, Clip))

    def items(self) -> Iterator[Clip | Still]:
        """Clips come in the order in which they end, each after the stills that lie inside it."""
        self.outcome = outcome = Outcome("ok")
        detector = load_face_detector(self.settings.faces, self.face_model)
        cutter, tracer = Cutter(detector, self.settings.crop, previews=self.previews), TraceBuilder()
        try:
            with reading_source(), open_video(Path(self.path)) as decoder:
                self._decoder = decoder
                long = (
                    self.duration_seconds and decoder.estimated_frames >= (self.max_clips + 1) * CLIP_FRAMES
                )
                items = (self._spread if self.spread and self.max_clips and long else self._first)(
                    decoder, cutter
                )
                if self.spectra and self.clip_arrays:
                    items = with_spectra(items, self.settings.residual, self.device)
                for item in items:
                    if isinstance(item, Still):
                        outcome.num_stills += 1
                    else:
                        outcome.num_clips += 1
                        tracer.add(item)
                        item.arrays = item.arrays if self.clip_arrays else {}
                    yield item
                outcome.traces, outcome.thumbnail = tracer.traces(), cutter.thumbnail
                outcome.people, outcome.dropped_clips = cutter.people.people(), dict(cutter.dropped_clips)
                self._conclude(decoder, cutter)
        except VideoError as error:
            self.outcome = Outcome("failed", str(error))

    def _first(self, decoder: Decoder, cutter: Cutter) -> Iterator[Clip | Still]:
        limit = ClipLimit(self.max_clips)
        for items in cutter.items_by_frame(self._frames(decoder)):
            for item in items:
                if isinstance(item, Clip) and limit.is_reached_by(item):
                    self.outcome.max_clips = self.max_clips
                yield item
            if self.outcome.max_clips:
                return

    def _spread(self, decoder: Decoder, cutter: Cutter) -> Iterator[Clip | Still]:
        """Each place gives its first clips. Its tracks are its own, and people join them up."""
        length = min(decoder.estimated_frames // self.max_clips, 4 * CLIP_FRAMES)
        for step in range(self.max_clips):
            frames = self._frames(decoder, step * (self.duration_seconds or 0) / self.max_clips)
            has_clip = False
            for items in cutter.items_by_frame(islice(frames, length)):
                for item in items:
                    has_clip |= isinstance(item, Clip)
                    yield item
                if has_clip:
                    break

    def _frames(self, decoder: Decoder, start_seconds: float = 0) -> Iterator[Frame]:
        frames = read_frames(decoder, start_seconds)
        return perturbed_frames(frames, self.perturbation, seed=self.seed) if self.perturbation else frames

    def _conclude(self, decoder: Decoder, cutter: Cutter) -> None:
        outcome = self.outcome
        [(cause, _)] = cutter.dropped_clips.most_common(1) or [(LOSSES, 0)]
        outcome.num_frames = decoder.num_frames
        if decoder.fault:
            outcome.status, outcome.reason = "partial" if outcome.num_clips else "failed", decoder.fault
        elif outcome.num_clips:
            return
        elif not decoder.num_frames:
            outcome.status, outcome.reason = "failed", "no frame could be decoded"
        elif not outcome.num_stills:
            outcome.status, outcome.reason = "no_face", "no face found"
        elif decoder.facts.is_picture:
            outcome.status, outcome.reason = "too_short", "it is a single picture"
        elif decoder.num_frames < CLIP_FRAMES:
            outcome.status, outcome.reason = "too_short", f"the video has under {CLIP_FRAMES} frames"
        elif cause != LOSSES and cutter.num_face_frames >= CLIP_FRAMES:
            outcome.status, outcome.reason = "too_short", f"{cause} leave no {CLIP_FRAMES} unbroken frames"
        else:
            outcome.status, outcome.reason = "too_short", f"no face stays for {CLIP_FRAMES} unbroken frames"
