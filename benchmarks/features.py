"""Every feature, on small and large inputs, beside its floor: one table.

    python benchmarks/features.py VIDEO RUN [--only PART]...

VIDEO is a short video of one face, from which the inputs are made. RUN is a spectral run that has not seen
it. The floor of extraction is decoding the same frames on one thread, and that of a report or scan is the
model alone, plus decoding for a scan. Times are CPU seconds of the command and its children, with start-up.
"""

import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import click
import cv2
import numpy as np
from extraction import cpu_seconds, decoded
from scan import repeat, time_model
from store import fill_store

import dfpipe

HERE = Path(__file__).parent
DFPIPE = Path(sys.executable).parent / "dfpipe"
# A process's peak memory starts from its parent's, so a small one stands in between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
use = resource.getrusage(resource.RUSAGE_CHILDREN)
print(use.ru_utime + use.ru_stime, use.ru_maxrss * 1024 / 1e6)
"""


def measure(*command, check=True):
    """CPU seconds, and the largest process's megabytes."""
    script = MEASURE.replace("DEVNULL)", f"DEVNULL, check={check})")
    return [float(it) for it in subprocess.check_output([sys.executable, "-c", script, *command]).split()]


def row(name, seconds, megabytes, floor):
    memory = f"{megabytes:.0f}" if megabytes else ""
    print(f"| {name} | {seconds:.3g} | {floor:.3g} | {seconds / floor:.1f} | {memory} |", flush=True)


def make(video, file, size, *, frames=64, tiles=(1, 1), pix_fmt="yuv420p"):
    file.parent.mkdir(parents=True)
    with av.open(file, "w") as out:
        stream = out.add_stream("libx264", 30, options={"preset": "veryfast"})
        (stream.width, stream.height), stream.pix_fmt = size, pix_fmt
        for frame in islice(decoded(video), frames):
            image = frame.to_ndarray(format="rgb24")
            height, width = size[1] // tiles[0], size[0] // tiles[1]
            image = cv2.resize(image, (image.shape[1] * height // len(image), height))
            left = max(image.shape[1] - width, 0) // 2
            image = np.tile(cv2.resize(image[:, left : left + width], (width, height)), (*tiles, 1))
            out.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        out.mux(stream.encode())
    return file


def decoding(folder):
    return cpu_seconds(lambda: [sum(1 for _ in decoded(file)) for file in folder.iterdir()])[0]


def time_extract(name, folder, *options, api=False):
    floor = decoding(folder)
    with tempfile.TemporaryDirectory() as store:
        command = DFPIPE, "extract", "--dataset", folder, "--out", store, "--max-clips=0", "--workers=1"
        seconds, megabytes = measure(*command, *options)
        name = f"extract, {name}, {sum(video.num_clips for video in dfpipe.info(store).videos)} clips"
        row(name, seconds, megabytes, floor)
    for warm in (False, True) if api else ():
        with tempfile.TemporaryDirectory() as store:
            seconds, _ = cpu_seconds(lambda: dfpipe.extract(folder, out=store, max_clips=0, workers=0))
        if warm:
            row("the same in Python, once imported", seconds, None, floor)


def start(video, run, scratch):
    def best(*command):
        return min(measure(*command, check=False) for _ in range(5))

    floor = best(sys.executable, "-c", "import click")[0]
    row("`--help`, beside importing click", *best(DFPIPE, "--help"), floor)
    row("a usage error", *best(DFPIPE, "train", "--bogus"), floor)


def short(video, run, scratch):
    (scratch / "one").mkdir()
    (scratch / "one" / video.name).symlink_to(video)
    time_extract("one short video", scratch / "one", api=True)
    clips = sum(1 for _ in decoded(video)) // 32
    floor = decoding(scratch / "one") + clips * time_model(run, video)
    row("scan, the same video", *measure(DFPIPE, "scan", video, "--run", run), floor)
    for _ in range(2):
        begun = time.perf_counter()
        dfpipe.scan(video, run=run)
    row("the same in Python, once imported (by the clock)", time.perf_counter() - begun, None, floor)


def many(video, run, scratch):
    data = make(video, scratch / "seed/video.mp4", (640, 360), frames=32).read_bytes()
    for count in (100, 1000):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):  # an MP4 box that players skip makes each file different
            (folder / f"{number}.mp4").write_bytes(data + b"\0\0\0\x0cfree" + number.to_bytes(4))
        time_extract(f"{count} videos at 360p", folder)


def long(video, run, scratch):
    seed = make(video, scratch / "seed/video.mp4", (640, 360))
    for minutes in (6, 60):
        (folder := scratch / str(minutes)).mkdir()
        repeat(seed, folder / "video.mp4", 60 * minutes)
        time_extract(f"{minutes} minutes at 360p", folder)


def large(video, run, scratch):
    seed = make(video, scratch / "4k/video.mp4", (3840, 2160))
    time_extract("2 s of 4K", seed.parent, api=True)
    (scratch / "longer").mkdir()
    repeat(seed, scratch / "longer/video.mp4", 20)
    time_extract("21 s of 4K", scratch / "longer")
    time_extract("2 s of 4K with `compress:3`", seed.parent, "--perturb=compress:3")
    full = make(video, scratch / "444/video.mp4", (3840, 2160), pix_fmt="yuv444p")
    time_extract("2 s of 4K in 4:4:4", full.parent)
    crowd = make(video, scratch / "crowd/video.mp4", (1920, 1080), frames=160, tiles=(2, 4))
    time_extract("eight faces at 1080p", crowd.parent, api=True)


def big_store(video, run, scratch):
    """One video in a hundred is a test video, and they all share one clip."""
    one = dfpipe.extract(
        make(video, scratch / "seed/video.mp4", (640, 360), frames=32).parent, out=scratch / "one"
    )
    clip_seconds = time_model(run, video)
    for count in (10_000, 100_000):
        table, store = fill_store(scratch / str(count), count, like=one.store / one.videos[0].folder)
        documents = [str(file) for file in store.glob("[ci]*/*/zarr.json")]
        floor = measure(sys.executable, "-c", f"import json; [json.load(open(f)) for f in {documents}]")[0]
        row(
            f"info, {count:,} videos, beside parsing its JSON",
            *measure(DFPIPE, "info", "--store", store),
            floor,
        )
        row(
            "extract with nothing to do",
            *measure(DFPIPE, "extract", "--dataset", table, "--out", store),
            floor,
        )
        report = DFPIPE, "report", "--split=many", "--run", run, "--store", store, "--out", scratch / "report"
        row(
            f"report on {count // 100} of them",
            *measure(*report, "--no-shuffled"),
            count // 100 * clip_seconds,
        )
        row("the same again, beside parsing", *measure(*report, "--no-shuffled"), floor)


def models(video, run, scratch):
    """Inference and training steps, each beside its plain form, in their own tables."""
    subprocess.run([sys.executable, HERE / "models.py"], check=True)


PARTS = {part.__name__: part for part in (start, short, many, long, large, big_store, models)}


@click.command(help=__doc__)
@click.argument("video", type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.argument("run", type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)))
def main(video, run, only):
    print("| what | seconds | floor | ratio | peak MB |\n|---|---|---|---|---|")
    for name in only or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](video, run, Path(scratch))


if __name__ == "__main__":
    main()
