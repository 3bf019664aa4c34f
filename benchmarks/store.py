"""A store's costs: reading clips, and scheduling very many videos.

python benchmarks/store.py read STORE      # beside the bare codecs
python benchmarks/store.py schedule        # a real scheduler's memory over 100,000 jobs
"""

import hashlib
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numcodecs
import numpy as np
import psutil

import dfpipe
from dfpipe.pipeline.catalogue.listing import list_dataset
from dfpipe.pipeline.extraction.context import JobContext
from dfpipe.pipeline.extraction.executors import open_executor
from dfpipe.pipeline.store import index, listings, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.arrays import FRAMES, SPECTRUM
from dfpipe.pipeline.store.staging import open_staging
from dfpipe.records import Settings

BIN = Path(sys.executable).parent


def fill_store(folder, count, *, like):
    """A CSV of empty files, and a store in which each has the clips of the video folder `like`."""
    store, rows, lines = folder / "store.zarr", {}, ["path,label,split"]
    outcome = stored_videos.read_outcome(like)
    with open_staging(store) as stage:
        root.create(stage, Settings())
        for number in range(count):
            path = f"{number // 1000}/{number}.mp4"
            lines.append(
                f"{path},{'fake' if number % 2 else 'real'},{'test' if number % 200 < 2 else 'train'}"
            )
            sha256 = hashlib.sha256(path.encode()).hexdigest()
            file, link = (
                folder / path,
                store / stored_videos.folder_name(stored_videos.pixel_key(sha256, None), 0),
            )
            for parent in (file.parent, link.parent):
                parent.mkdir(parents=True, exist_ok=True)
            file.touch()
            link.symlink_to(like)
            rows["many", path, ""] = index.row_of(outcome, (0, file.stat().st_mtime_ns), sha256)
        (folder / "many.csv").write_text("\n".join(lines))
        listings.write(stage, list_dataset(folder / "many.csv"))
        index.append(stage, rows)
    return folder / "many.csv", store


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("path")
def read(path):
    store = dfpipe.open_store(path)
    videos = [video for video in store.videos() if video.num_clips]
    zstd, delta, seconds = numcodecs.Zstd(), numcodecs.Delta("u1"), []
    for video in videos[:: max(len(videos) // 50, 1)]:
        chunks = [array.read_chunk(store.path / video.folder, 0) for array in (FRAMES, SPECTRUM)]
        start = time.process_time()
        crops, _ = map(zstd.decode, chunks)
        unpacked = time.process_time()
        delta.decode(delta.decode(crops))
        bare = time.process_time()
        clip = store.clips(video)[0]
        _ = clip.frames, clip.spectrum
        seconds.append([unpacked - start, bare - start, time.process_time() - bare])
    unpacked, bare, ours = 1000 * np.median(seconds, axis=0)
    print(
        f"a clip and its spectrum: {ours:.1f} ms; the bare codecs, from memory and with no transposing: "
        f"{bare:.1f} ms ({ours / bare:.2f} x), of which zstd {unpacked:.1f} ms"
    )
    size = sum(file.stat().st_size for file in store.path.rglob("c.*"))
    print(f"{size / sum({v.folder: v.num_clips for v in videos}.values()) / 1e6:.2f} MB a clip")


@main.command()
@click.option("--videos", default=100_000)
def schedule(videos):
    """The jobs do nothing, but go the way that every video does."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    local = ["--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    commands = [
        ["scheduler", f"--host={address}"],
        ["worker", address, "--host=127.0.0.1", "--nthreads=8", "--no-nanny"],
    ]
    cluster = [psutil.Popen([BIN / "dask", *it, *local], stderr=subprocess.DEVNULL) for it in commands]
    try:
        with tempfile.TemporaryDirectory() as scratch, open_staging(Path(scratch)) as stage:
            work = JobContext(Path(scratch), stage, Settings(), "cpu", None)
            with open_executor(work, ".", workers=None, scheduler=address, num_jobs=videos) as run:
                for done, _ in enumerate(run("itertools:repeat", [1] * videos), 1):
                    if done == 1 or done % (videos // 5) == 0:
                        print(f"after {done:,} jobs: {cluster[0].memory_info().rss / 1e6:.0f} MB", flush=True)
    finally:
        for process in cluster:
            process.kill()


if __name__ == "__main__":
    main()
