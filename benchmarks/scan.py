"""How long `scan` takes by the clock: on a short video, on a folder, and on a long video.

    python benchmarks/scan.py RUN VIDEO [--minutes 2] [--only PART]...

The other inputs repeat VIDEO without re-encoding. Memory is the peak of the command and its children
together.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import av
import click
import psutil

import dfpipe
from dfpipe.detector.runs import open_run
from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.faces.model_file import find_model

DFPIPE = "from dfpipe.cli import main; main()"


def repeat(source: Path, target: Path, seconds: float) -> float:
    """Returns the new file's length in seconds."""
    with av.open(str(source)) as original, av.open(str(target), "w") as longer:
        video = original.streams.video[0]
        stream = longer.add_stream_from_template(video)
        packets = [(bytes(it), it.pts, it.dts, it.is_keyframe) for it in original.demux(video) if it.size]
        step = round(1 / (video.average_rate * video.time_base))
        period = max(pts for _, pts, _, _ in packets) - min(pts for _, pts, _, _ in packets) + step
        offset = 0
        while offset * video.time_base < seconds:
            for data, pts, dts, is_keyframe in packets:
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = stream, video.time_base, is_keyframe
                packet.pts, packet.dts = pts + offset, dts + offset
                longer.mux(packet)
            offset += period
        return float(offset * video.time_base)


def time_python(code: str, *arguments: object, cores: int | None = None) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output."""
    pinned = ["taskset", "--cpu-list", f"0-{cores - 1}"] if cores else []
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        command = [*pinned, sys.executable, "-c", code, *map(str, arguments)]
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while True:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(it.memory_info().rss for it in [process, *process.children(True)]))
            with suppress(psutil.TimeoutExpired):
                if process.wait(0.2):
                    sys.exit(f"{' '.join(command)} failed.")
                break
        output.seek(0)
        return time.perf_counter() - started, peak / 1e6, output.read()


def time_model(run: str | Path, video: Path) -> float:
    """Seconds a clip."""
    settings = open_run(run).settings
    face_model = find_model() if settings.faces == "insightface" else None
    clips = list(ClipStream(video, settings, max_clips=2, face_model=face_model))
    detector = dfpipe.load_detector(run)
    detector.clip_logits(clips)
    started = time.perf_counter()
    detector.clip_logits(clips * 5)
    return (time.perf_counter() - started) / len(clips * 5)


def short(run: str, video: Path, folder: Path, minutes: float) -> None:
    pairs = [
        (time_python("import torch")[0], time_python(DFPIPE, "scan", video, "--run", run)[0])
        for _ in range(5)
    ]
    floor, seconds = map(median, zip(*pairs, strict=True))
    print(f"One short video: {seconds:.2f} s, {seconds / floor:.2f} times `import torch` ({floor:.2f} s).")


def many(run: str, video: Path, folder: Path, minutes: float) -> None:
    for number in range(count := round(6 * minutes)):
        repeat(video, folder / f"{number}.mp4", 10)
    pairs = [
        [time_python(DFPIPE, "scan", folder, "--run", run, cores=cores)[0] for cores in (1, 2)]
        for _ in range(5)
    ]
    one, two = map(median, zip(*pairs, strict=True))
    print(f"{count} videos: {one:.1f} s on one core and {two:.1f} s on two, {one / two:.2f} times as fast.")


def long(run: str, video: Path, folder: Path, minutes: float) -> None:
    playing = repeat(video, folder / "long.mp4", 60 * minutes)
    scan = ["scan", folder / "long.mp4", "--run", run, "--json", "--out", folder / "pages"]
    seconds, megabytes, output = time_python(DFPIPE, *scan)
    samples = sum(len(face["clips"]) for face in json.loads(output)["faces"])
    print(
        f"{playing:.0f} s of video, {samples} samples, with its page: {seconds:.1f} s and {megabytes:.0f} "
        "MB, "
        f"{playing / seconds:.1f} times as fast as it plays."
    )


PARTS = {part.__name__: part for part in (short, many, long)}


@click.command(help=__doc__)
@click.argument("run")
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--minutes", default=2.0, help="Of the long video, and of the folder in all.")
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)))
def main(run: str, video: Path, minutes: float, only: tuple[str, ...]) -> None:
    for name in only or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](run, video, Path(folder), minutes)


if __name__ == "__main__":
    main()
