"""The face that a video's label is about: not a poster's, nor a passer-by's, and the same across cuts."""

from collections import defaultdict
from statistics import median

import cv2
import numpy as np

from dfpipe.records import Clip

# A picture on a wall changes by fewer gray levels a frame than this, unless the camera moves.
STILL_MOTION = 0.1
# Then it changes only as a flat thing does. What an affine warp leaves unexplained was under 0.06 for
# shaken, noisy stills of the samples' faces, and over 0.085 for those faces in their videos.
FLAT_CHANGE = 0.075
# Mean crops correlated above this for four in five pairs from one video, and one in thirty from two.
SAME_LOOK = 0.75


def is_still(clips: list[Clip]) -> bool:
    return all(median(clip.motion) < STILL_MOTION for clip in clips)


def main_face(clips: list[Clip]) -> set[int]:
    """Its tracks. Of the liveliest faces it has the most width times time in view."""
    tracks: dict[int, list[Clip]] = defaultdict(list)
    for clip in clips:
        tracks[clip.track].append(clip)
    if len(tracks) < 2:
        return set(tracks)
    described = {number: _describe(own) for number, own in tracks.items()}
    liveliest = max(life for life, _ in described.values())
    numbers = [number for number, (life, _) in described.items() if life == liveliest]
    numbers.sort(key=lambda number: -sum(clip.face_width for clip in tracks[number]))
    looks = np.array([described[number][1] for number in numbers])

    def person(anchor: int) -> list[int]:
        """The tracks that look like one, and are never in view together."""
        likeness, chosen = looks @ looks[anchor], [numbers[anchor]]
        for other in (numbers[row] for row in np.argsort(-likeness) if likeness[row] > SAME_LOOK):
            if not any(_overlap(tracks[other], tracks[number]) for number in chosen):
                chosen.append(other)
        return chosen

    people = map(person, range(min(len(numbers), 20)))
    return set(max(people, key=lambda own: sum(clip.face_width for n in own for clip in tracks[n])))


def _describe(clips: list[Clip]) -> tuple[int, np.ndarray]:
    """Life (0 still, 1 flat but moving, 2 alive), and its look as a unit vector."""
    clip = max(clips, key=lambda clip: median(clip.motion))
    crops = [cv2.resize(crop, (56, 56), interpolation=cv2.INTER_AREA) for crop in clip.frames[::4]]
    look = cv2.resize(np.mean(crops, axis=0), (12, 12), interpolation=cv2.INTER_AREA).ravel()
    look -= look.mean()
    life = 0 if is_still([clip]) else 1 + (_unexplained_change(crops) > FLAT_CHANGE)
    return life, look / max(float(np.linalg.norm(look)), 1e-9)


def _unexplained_change(crops: list[np.ndarray]) -> float:
    first, *later = (
        cv2.GaussianBlur(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 1)
        for crop in crops
    )
    inner, warp = first[10:46, 10:46], np.array([[1, 0, 10], [0, 1, 10]], np.float32)
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-5
    changes = []
    for crop in later:
        try:
            correlation, _ = cv2.findTransformECC(inner, crop, warp, cv2.MOTION_AFFINE, stop, None, 1)  # type: ignore[call-overload]
        except cv2.error:  # no warp fits
            return 1
        changes.append(np.sqrt(max(1 - correlation**2, 0)))
    return float(np.mean(changes))


def _overlap(first: list[Clip], second: list[Clip]) -> bool:
    return first[0].start_seconds < second[-1].end_seconds and second[0].start_seconds < first[-1].end_seconds
