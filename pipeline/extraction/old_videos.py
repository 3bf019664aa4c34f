"""Adds stills to a video of extractor 1. Published figures may rest on its clips, so those stay."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import count
from typing import Any

import numpy as np

from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.faces.people import PeopleFinder
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.staging import Staging
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, Clip, Outcome, Still


def add_stills(
    stage: Staging, video: stored_videos.StoredVideo, stream: ClipStream, check_source: Callable[[], None]
) -> Outcome:
    """The stills cover the frames that the old extractor read, and join its tracks."""
    old = video.read(stored_videos.read_outcome)
    clips, people = video.clips(old.num_clips) if old.num_clips else [], PeopleFinder()
    last_frame = max(clip.start_frame for clip in clips) + CLIP_FRAMES - 1 if old.max_clips else math.inf

    def stills() -> Iterator[Still]:
        numbers = count(max((clip.track for clip in clips), default=-1) + 1)
        tracks: dict[int, int] = {}  # the stream's numbers, as the old ones
        for item in stream.items():
            if not isinstance(item, Still):
                continue
            if item.frame > last_frame + CLIP_FRAMES:  # several faces' stills come a little out of order
                return
            if item.frame <= last_frame:
                if clip := _clip_of(item, clips):
                    tracks[item.track] = clip.track
                elif item.track not in tracks:
                    tracks[item.track] = next(numbers)
                people.add(still := replace(item, track=tracks[item.track]))
                yield still

    def changes() -> dict[str, Any]:
        check_source()
        for clip in clips:
            people.add(clip)
        found = [asdict(person) for person in people.people()]
        return {"people": found, "thumbnail": old.thumbnail or stream.outcome.thumbnail}

    stored_videos.add_stills(stage, video.store / video.folder, stills(), changes)
    return video.read(stored_videos.read_outcome)


def _clip_of(still: Still, clips: list[Clip]) -> Clip | None:
    """The clip that shows that face in that frame."""
    centre = np.append(np.reshape(still.box, (2, 2)).mean(axis=0), 1)
    offsets = {
        clip: np.abs(clip.transform @ centre - CROP_SIZE / 2).max()
        for clip in clips
        if 0 <= still.frame - clip.start_frame < CLIP_FRAMES
    }
    return min(
        (clip for clip in offsets if offsets[clip] < CROP_SIZE / 2), key=offsets.__getitem__, default=None
    )
