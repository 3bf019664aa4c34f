"""Extraction beside decoding alone and beside the usual recipe, and what its speed costs the faces.

    python benchmarks/extraction.py VIDEO...            # times, disk, and faces
    python benchmarks/extraction.py --recipe VIDEO...   # also the usual recipe
    python benchmarks/extraction.py --workers FOLDER    # two workers against one
    python benchmarks/extraction.py --start-up VIDEO    # the whole command, beside its libraries' import

The first two take CPU time on one pinned core, and the others go by the clock. All but `--workers` give the
best of `--repeats`, taken in turn with the floor.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import click
import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from dfpipe.pipeline.extraction.context import JobContext
from dfpipe.pipeline.extraction.executors import open_executor
from dfpipe.pipeline.extraction.job import extract_video
from dfpipe.pipeline.extraction.plan import Job
from dfpipe.pipeline.faces.crops import TEMPLATE, clip_transform
from dfpipe.pipeline.faces.detectors import load_face_detector, overlaps
from dfpipe.pipeline.faces.model_file import find_model
from dfpipe.pipeline.faces.search import SURE_FACE_WIDTH
from dfpipe.pipeline.store import root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.staging import open_staging
from dfpipe.pipeline.video.decode import open_video
from dfpipe.pipeline.video.shots import read_frames
from dfpipe.pipeline.workers import CHILD_ENVIRONMENT
from dfpipe.records import Settings


def decoded(video):
    with av.open(video) as container:
        container.streams.video[0].thread_count = 1
        yield from container.decode(video=0)


def cpu_seconds(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def extract(video, store):
    """All that a worker does for a video: hashing, decoding, faces, crops, spectra, compression, writing."""
    with open_staging(store) as stage:
        root.create(stage, Settings())
        work = JobContext(video.parent, stage, Settings(), "cpu", MODEL)
        [done] = extract_video(work, Job(video.name, None, 0, None, True))
    return done.row


def detect_whole(image):
    """As insightface runs its detector: the whole frame, scaled and padded to 640 x 640."""
    scale = 640 / max(image.shape)
    small = cv2.resize(image, None, fx=scale, fy=scale)
    padded = cv2.copyMakeBorder(small, 0, 640 - small.shape[0], 0, 640 - small.shape[1], cv2.BORDER_CONSTANT)
    return load_face_detector("insightface", MODEL).detect(padded, min_score=0.5) / scale


def usual_recipe(video):
    """The same detector on every whole frame, whole frames to RGB, NumPy's FFT. It writes nothing."""
    images, faces = [], []
    for frame in decoded(video):
        image = frame.to_ndarray(format="rgb24", threads=1)
        if len(found := detect_whole(image)):
            images.append(image)
            faces.append(found[0])
        if len(images) == 32:
            transform = clip_transform(np.array(faces), "aligned")
            crops = [cv2.warpAffine(image, transform, (224, 224)) for image in images]
            gray = [cv2.cvtColor(crop - cv2.medianBlur(crop, 5), cv2.COLOR_RGB2GRAY) for crop in crops]
            np.abs(np.fft.fft(gray, axis=0))[:16] / 32
            images, faces = [], []


def reference_tracks(video):
    """Each face's detections by frame, from detection on every whole frame. A miss or a cut ends a track."""
    tracks, current = [], []
    with open_video(video) as decoder:
        for frame in read_frames(decoder):
            faces = detect_whole(frame.rgb())
            current = [] if frame.shot_cause or frame.is_cut else current
            overlap = overlaps(np.array([track[frame.index - 1] for track in current]).reshape(-1, 14), faces)
            pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
            continued = {face: current[track] for track, face in pairs if overlap[track, face] >= 0.3}
            current = [continued.get(face, {}) for face in range(len(faces))]
            tracks += [track for track in current if not track]
            for track, face in zip(current, faces, strict=True):
                track[frame.index] = face
    return tracks


def compare_faces(tracks, clips):
    """The reference's clips, how many of them are found, and for each of ours the template's mean shift."""
    listed, found, shifts = 0, 0, []
    for track in tracks:
        matches = 0
        for clip in clips:
            seen = [track[i] for i in range(clip.start_frame, clip.start_frame + 32) if i in track]
            if len(seen) >= 16:
                ideal = cv2.invertAffineTransform(clip_transform(np.array(seen), "aligned"))
                moved = cv2.transform(cv2.transform(TEMPLATE[None], ideal), clip.transform)[0]
                shift = np.linalg.norm(moved - TEMPLATE, axis=1).mean()
                matches += shift < 60  # further off, it is another face
                shifts += [shift] if shift < 60 and len(seen) == 32 else []
        if np.median([face[2] - face[0] for face in track.values()]) >= SURE_FACE_WIDTH:
            listed += len(track) // 32
            found += min(matches, len(track) // 32)
    return listed, found, shifts


def describe_faces(listed, found, shifts):
    median, worst = np.percentile(shifts or [np.nan], [50, 99])
    return f"{found}/{listed} clips found, shift {median:.1f} px in the median and {worst:.1f} at 99 %"


def compare_workers(folder):
    """Wall time through Dask, from when every worker has finished a first video."""
    files = sorted(file.name for file in folder.iterdir())
    seconds = {}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as store, open_staging(Path(store)) as stage:
            root.create(stage, Settings())
            work = JobContext(folder, stage, Settings(), "cpu", MODEL)
            jobs = [Job(name, None, 0, None, True) for name in files]
            with open_executor(work, ".", workers=workers, scheduler=None, num_jobs=len(jobs)) as run:
                list(run("dfpipe.pipeline.extraction.job:extract_video", jobs[:4]))
                start = time.perf_counter()
                list(run("dfpipe.pipeline.extraction.job:extract_video", jobs[4:]))
                seconds[workers] = time.perf_counter() - start
    print(
        f"one worker {seconds[1]:.1f} s, two {seconds[2]:.1f} s: {seconds[1] / seconds[2]:.2f} times as fast"
    )


def compare_start_up(video, repeats):
    """Each `extract` is a new process with a new store."""
    imports = [sys.executable, "-c", "import av, cv2, onnxruntime, filterpy"]
    command = [Path(sys.executable).with_name("dfpipe"), "extract", "--dataset=one"]
    seconds = np.empty((repeats, 2))
    for row in seconds:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "one").mkdir()
            Path(folder, "one", video.name).symlink_to(video)
            for column, arguments in enumerate([imports, command]):
                start = time.perf_counter()
                subprocess.run(arguments, cwd=folder, check=True, capture_output=True)
                row[column] = time.perf_counter() - start
    floor, ours = seconds.min(axis=0)
    print(f"{video.name}: the imports {floor:.2f} s, extract {ours:.2f} s ({ours / floor:.2f} x)")


@click.command(help=__doc__)
@click.argument("videos", nargs=-1, type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.option("--repeats", default=5)
@click.option("--recipe", is_flag=True)
@click.option("--faces/--no-faces", default=True)
@click.option("--workers", type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.option("--start-up", type=click.Path(exists=True, path_type=Path, resolve_path=True))
def main(videos, repeats, recipe, faces, workers, start_up):
    if start_up:
        return compare_start_up(start_up, repeats)
    if workers:
        return compare_workers(workers)
    if not CHILD_ENVIRONMENT.items() <= os.environ.items():  # the baselines run as a worker does, too
        os.execve(sys.executable, sys.orig_argv, os.environ | CHILD_ENVIRONMENT)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    load_face_detector("insightface", MODEL)
    listed, found, shifts = 0, 0, []
    for video in videos:
        floor = ours = np.inf
        for _ in range(repeats):
            seconds, frames = cpu_seconds(lambda video=video: sum(1 for _ in decoded(video)))
            floor = min(floor, seconds)
            with tempfile.TemporaryDirectory() as store:
                seconds, row = cpu_seconds(extract, video, Path(store))
                ours = min(ours, seconds)
                size = sum(file.stat().st_size for file in Path(store).rglob("c.*"))
                stored = stored_videos.StoredVideo(
                    Path(store), stored_videos.folder_name(row.pixel_key(None), 0), video.name
                )
                clips = stored.clips(row.num_clips) if row.num_clips else []
        line = (
            f"{video.name}: floor {1000 * floor / frames:.2f} ms a frame, "
            f"extraction {1000 * ours / frames:.2f} ({ours / floor:.2f} x, "
            f"{1000 * (ours - floor) / frames:.2f} beyond), {size / max(len(clips), 1) / 1e6:.1f} MB a clip"
        )
        if recipe:
            line += f", {cpu_seconds(usual_recipe, video)[0] / ours:.1f} times as fast as the recipe"
        if faces:
            result = compare_faces(reference_tracks(video), clips)
            listed, found, shifts = listed + result[0], found + result[1], shifts + result[2]
            line += f"; {describe_faces(*result)}"
        print(line, flush=True)
    if faces:
        print(f"all: {describe_faces(listed, found, shifts)}")


if __name__ == "__main__":
    MODEL = find_model()
    main()
