"""Real stores written straight from generated clips, for tests that need no video."""

import hashlib
import json
import shutil
from pathlib import Path

import cv2
import numpy as np

from dfpipe.pipeline.faces.people import find_people
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store import documents, index, listings, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.reader import open_store
from dfpipe.pipeline.store.staging import open_staging
from dfpipe.records import Clip, Listing, Outcome, Settings, Still


def make_clip(frames, *, track=0, start_frame=0, face_width=100.0, residual="wrapped"):
    motion = np.abs(np.diff(frames[:, ::8, ::8, 1].astype(np.float32), axis=0)).mean(axis=(1, 2))
    return Clip(
        track=track,
        start_frame=start_frame,
        start_seconds=start_frame / 30,
        end_seconds=(start_frame + 32) / 30,
        transform=np.eye(2, 3),
        face_width=face_width,
        motion=motion.astype(float).round(2).tolist(),
        arrays={"frames": frames, "spectrum": spectrum(frames, residual=residual)},
    )


def make_still(image, *, track=0, frame=0, face_width=100.0):
    """The image may have any size."""
    box = (0.0, 0.0, face_width, face_width)
    return Still(
        track, frame, frame / 30, face_width, np.eye(2, 3), box, {"stills": cv2.resize(image, (256, 256))}
    )


def with_stills(clips):
    """As a stream gives them: each clip after the stills of its 16th and 32nd frames. Stills pass through."""
    for clip in clips:
        for time in (15, 31) if isinstance(clip, Clip) else ():
            frame = clip.start_frame + time
            still = make_still(clip.frames[time], track=clip.track, frame=frame, face_width=clip.face_width)
            still.seconds = clip.start_seconds + (clip.end_seconds - clip.start_seconds) * time / 32
            yield still
        yield clip


def outcome_of(items, thumbnail=None):
    """What a stream of those clips and stills would end with."""
    if not items:
        return Outcome("no_face", "no face found")
    num_clips = sum(isinstance(item, Clip) for item in items)
    status = ("ok", None) if num_clips else ("too_short", "the video has under 32 frames")
    num_frames, num_stills = 32 * num_clips or 1, len(items) - num_clips
    return Outcome(*status, num_clips, num_frames, 0, thumbnail, (), num_stills, find_people(items))


def write_store(path, videos, *, name="made", settings=None, perturbation=None, **listing):
    """Adds a data set. `videos` yields an Entry with its Clips, its Stills, or none for `no_face`."""
    path, rows, entries = Path(path), {}, []
    with open_staging(path) as stage:
        if root.is_vacant(path):
            root.create(stage, settings or Settings())
        for entry, clips in videos:
            sha256 = hashlib.sha256(f"{name}/{entry.path}".encode()).hexdigest()
            thumbnail = np.random.default_rng(int(sha256, 16)).integers(0, 256, 256).tolist()
            items = list(with_stills(clips))
            outcome = outcome_of(items, thumbnail)
            stored_videos.write(
                stage, stored_videos.pixel_key(sha256, perturbation), items, lambda outcome=outcome: outcome
            )
            rows[name, entry.path, perturbation or ""] = index.row_of(outcome, (0, 0), sha256)
            entries.append(entry)
        listings.write(stage, Listing(name, path.parent, entries, source=name, **listing))
        index.append(stage, rows)
    return open_store(path)


def as_format_1(path):
    """Rewrites a store as release 0.1.0 would have left it: extractor 1, and no stills, people or traces."""
    path, columns = Path(path), ["dataset", "path", "perturbation", *index.IndexRow._fields[:8]]
    for folder in list(path.glob("videos/*/*/")):
        attributes = documents.read_attributes(folder)
        for name in ("num_stills", "people", "dropped_clips", "traces"):
            del attributes[name]
        (folder / documents.NAME).write_bytes(documents.seal(attributes))
        shutil.rmtree(folder / "stills", ignore_errors=True)
        folder.rename(folder.with_name(folder.name.replace("-v2.", ".")))
    table = [[*key, *row[:8]] for key, row in index.read(path).items()]
    shutil.rmtree(path / "index")
    with open_staging(path) as stage:
        stage.write_group(path / "index/old", documents.seal({"columns": columns, "rows": table}), spare=True)
    document = json.loads((path / documents.NAME).read_text())
    document["attributes"]["dfpipe"]["format_version"] = 1
    (path / documents.NAME).write_text(json.dumps(document))
    return open_store(path)
