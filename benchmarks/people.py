"""Both errors of joining tracks into people, on videos that are joined from a data set's real ones.

    python benchmarks/people.py DATASET               # hard cuts
    python benchmarks/people.py --dissolve 15 DATASET

Each joined video shows the start of one source, then another source, then the end of the first. The first is
*split* where its two parts go to different people, and the two are *merged* where one person has both. So few
pairs seldom hold two who look alike, so every pair of sources is also joined, from their stills alone.
Sources are taken one to a group. Look at the pairs that it names: a person may recur in another group.
"""

import tempfile
from collections import Counter
from itertools import combinations, islice
from pathlib import Path

import click
import cv2
import numpy as np

from dfpipe.pipeline.catalogue.listing import list_dataset
from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.faces.looks import SAME_LOOK, look_of, portrait_of
from dfpipe.pipeline.faces.people import find_people
from dfpipe.pipeline.synthetic import write_video
from dfpipe.pipeline.video.decode import open_video
from dfpipe.pipeline.video.shots import read_frames
from dfpipe.records import CLIP_FRAMES, Clip, Settings, Still

SIZE = 640, 360
MAX_FRAMES = 150
BLEND_SHARE = 0.25  # a frame with less of the other source than this counts as clean


def frames_of(file, gray):
    """Its first frames, fitted into one size."""
    images = []
    with open_video(file) as decoder:
        for frame in islice(read_frames(decoder), MAX_FRAMES):
            zoom = min(SIZE[0] / frame.geometry.width, SIZE[1] / frame.geometry.height)
            small = cv2.resize(frame.rgb(), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            small = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)[..., None] if gray else small
            image, (top, left) = (
                np.zeros((*SIZE[::-1], 3), np.uint8),
                np.subtract(SIZE[::-1], small.shape[:2]) // 2,
            )
            image[top : top + small.shape[0], left : left + small.shape[1]] = small
            images.append(image)
    return images


def join(parts, dissolve):
    """The frames, and for each the part that it shows: 0.5 is halfway from the first to the second."""
    frames, places = list(parts[0]), [0.0] * len(parts[0])
    for number, part in enumerate(parts[1:], 1):
        for step in range(dissolve):
            share, at = (step + 1) / (dissolve + 1), step - dissolve
            frames[at], places[at] = (
                cv2.addWeighted(frames[at], 1 - share, part[step], share, 0),
                number - 1 + share,
            )
        frames += part[dissolve:]
        places += [number] * len(part[dissolve:])
    return frames, np.array(places)


def measure(file, places, counts, clips_only):
    """Adds one joined video to `counts`, and returns the first source's largest face in its two parts."""
    stream = ClipStream(file, Settings(), spectra=False)
    items = list(stream.items())
    clips = [item for item in items if isinstance(item, Clip)]
    for clip in clips:
        shown = places[clip.start_frame : clip.start_frame + CLIP_FRAMES]
        counts["clips"] += 1
        counts["mixed clips"] += np.abs(shown - round(shown.mean())).max() >= BLEND_SHARE
    kind, people = (Clip, find_people(clips)) if clips_only else (Still, stream.outcome.people)
    parts = [[], [], []]
    for item in (item for item in items if isinstance(item, kind)):
        parts[round(places[item.start_frame + CLIP_FRAMES // 2 if clips_only else item.frame])].append(item)
    if not all(parts):
        return []
    person = {track: it.number for it in people for track in it.tracks}
    first, second, third = ({person[item.track] for item in part} for part in parts)
    counts["videos"] += 1
    counts["split"] += not first & third
    if (first | third) & second:
        counts["merged"] += 1
        print(f"merged in {file.name}")
    largest = [max(part, key=lambda item: item.face_width).track for part in parts[::2]]
    own = [item for item in parts[0] + parts[2] if item.track in largest]
    return [look_of(portrait_of(it.frames[CLIP_FRAMES // 2] if clips_only else it.image)) for it in own]


@click.command(help=__doc__)
@click.argument("dataset")
@click.option("--dissolve", default=0, help="Frames of each dissolve.")
@click.option("--gray", is_flag=True, help="Take the colour out.")
@click.option("--clips-only", is_flag=True, help="Join as for a store of format 1, which has no stills.")
@click.option("--videos", default=1000, help="The most sources to take.")
def main(dataset, dissolve, gray, clips_only, videos):
    listing = list_dataset(dataset)
    paths = list({entry.group: entry.path for entry in listing.entries if entry.label == "real"}.values())
    paths = np.random.default_rng(0).permutation(paths).tolist()[:videos]
    counts, looks, length = Counter(), {}, CLIP_FRAMES + 2 + dissolve
    other = frames_of(listing.root / paths[-1], gray)
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            own = frames_of(listing.root / path, gray)
            if min(len(own), len(other)) >= length + dissolve:
                frames, places = join([own[:length], other[: length + dissolve], own[-length:]], dissolve)
                write_video(file := Path(folder, Path(path).stem + ".mp4"), frames)
                if found := measure(file, places, counts, clips_only):
                    looks[path] = np.array(found, np.float32)
                file.unlink()
            other = own
    likeness = {pair: (looks[pair[0]] @ looks[pair[1]].T).max() for pair in combinations(looks, 2)}
    for pair in sorted(likeness, key=likeness.get)[-5:]:
        print(f"{likeness[pair]:.3f} alike: {' and '.join(pair)}")
    print(
        f"{counts['videos']} joined videos: {counts['split']} split, {counts['merged']} merged, and "
        f"{counts['mixed clips']} of {counts['clips']} clips mix two sources. Of all {len(likeness)} pairs "
        "of "
        f"sources, {sum(it > SAME_LOOK for it in likeness.values())} would be merged."
    )


if __name__ == "__main__":
    main()
