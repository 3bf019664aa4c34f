"""Real stores written straight from generated clips, for tests that need no video."""

import hashlib
from pathlib import Path

import numpy as np

from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store import index, listings, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.reader import open_store
from dfpipe.pipeline.store.staging import open_staging
from dfpipe.records import Clip, Listing, Outcome, Settings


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


def write_store(path, videos, *, name="made", settings=None, perturbation=None, **listing):
    """Adds a data set. `videos` yields (Entry, its Clips); a video with none is `no_face`."""
    path, rows, entries = Path(path), {}, []
    with open_staging(path) as stage:
        if root.is_vacant(path):
            root.create(stage, settings or Settings())
        for entry, clips in videos:
            sha256 = hashlib.sha256(f"{name}/{entry.path}".encode()).hexdigest()
            thumbnail = np.random.default_rng(int(sha256, 16)).integers(0, 256, 256).tolist()
            outcome = Outcome("ok", None, len(clips), 32 * len(clips), 0, thumbnail, ())
            if not clips:
                outcome = Outcome("no_face", "no face found")
            stored_videos.write(
                stage, stored_videos.pixel_key(sha256, perturbation), clips, lambda outcome=outcome: outcome
            )
            row = index.IndexRow(0, len(clips), 0, outcome.status, outcome.reason or "", 0, 0, sha256)
            rows[name, entry.path, perturbation or ""] = row
            entries.append(entry)
        listings.write(stage, Listing(name, path.parent, entries, source=name, **listing))
        index.append(stage, rows)
    return open_store(path)
