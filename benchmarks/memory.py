"""A worker's peak memory and time on videos made longer, or larger, from one of yours.

python benchmarks/memory.py VIDEO
"""

import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av

WORKER = """
import resource, sys, dfpipe
[video] = dfpipe.extract(sys.argv[1], out=sys.argv[2], workers=0, max_clips=0, perturb=sys.argv[3:]).videos
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
print(f"{video.num_clips} clips, peak {peak:.0f} MB", end="")
"""


def make(source, file, *, width, height, repeats, pix_fmt="yuv420p"):
    """The source's first 64 frames, encoded once and repeated."""
    with av.open(source) as video, av.open(file, "w") as out:
        stream = out.add_stream("libx264", 30, options={"preset": "ultrafast"})
        stream.width, stream.height, stream.pix_fmt = width, height, pix_fmt
        for frame in islice(video.decode(video=0), 64):
            frame.pts = None
            out.mux(stream.encode(frame.reformat(width, height, pix_fmt)))
        out.mux(stream.encode())
    file.write_bytes(file.read_bytes() * repeats)


def main(source):
    cases = {
        "360p, 2 s": ({"width": 640, "height": 360, "repeats": 1}, []),
        "360p, 10 min": ({"width": 640, "height": 360, "repeats": 282}, []),
        "4K, 2 s": ({"width": 3840, "height": 2160, "repeats": 1}, []),
        "4K, 21 s": ({"width": 3840, "height": 2160, "repeats": 10}, []),
        "4K 4:4:4, 2 s": ({"width": 3840, "height": 2160, "repeats": 1, "pix_fmt": "yuv444p"}, []),
        "4K, 2 s, compress:3": ({"width": 3840, "height": 2160, "repeats": 1}, ["compress:3"]),
        "4K, 2 s, noise:3": ({"width": 3840, "height": 2160, "repeats": 1}, ["noise:3"]),
    }
    for name, (shape, perturbations) in cases.items():
        with tempfile.TemporaryDirectory() as scratch:
            make(source, Path(scratch, "raw.h264"), **shape)
            (folder := Path(scratch, "videos")).mkdir()
            shutil.move(Path(scratch, "raw.h264"), folder / "video.mp4")  # FFmpeg goes by the content
            start = time.perf_counter()
            command = [sys.executable, "-c", WORKER, folder, Path(scratch, "store"), *perturbations]
            result = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            print(f"{name}: {result}, {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
