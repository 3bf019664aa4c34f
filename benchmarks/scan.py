"""How long `scan` takes beside playing the video, beside extracting its clips, and beside the model alone.

    python benchmarks/scan.py RUN VIDEO [--minutes 2]

The video is repeated to that length without re-encoding. Memory is the peak of the command and its child.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import av
import psutil

import dfpipe
from dfpipe.detector.runs import open_run
from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.faces.model_file import find_model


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


def time_command(*arguments: object) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output."""
    command = [sys.executable, "-c", "from dfpipe.cli import main; main()", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(it.memory_info().rss for it in [process, *process.children(True)]))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(f"dfpipe {' '.join(command[3:])} failed.")
        output.seek(0)
        return time.perf_counter() - started, peak / 1e6, output.read()


def time_model(run: Path, video: Path) -> float:
    """Seconds a clip."""
    settings = open_run(run).settings
    face_model = find_model() if settings.faces == "insightface" else None
    clips = list(ClipStream(video, settings, max_clips=2, face_model=face_model))
    detector = dfpipe.load_detector(run)
    detector.clip_logits(clips)
    started = time.perf_counter()
    detector.clip_logits(clips * 5)
    return (time.perf_counter() - started) / len(clips * 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--scan-only", action="store_true", help="skip extraction, which fills the disk")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "videos").mkdir()
        playing = repeat(options.video, folder / "videos/long.mp4", 60 * options.minutes)
        scan = ["scan", folder / "videos", "--run", options.run, "--json", "--out", folder / "pages"]
        seconds, megabytes, output = time_command(*scan)
        num_clips = sum(len(face["clips"]) for face in json.loads(output)["faces"])
        print(f"playing          {playing:7.1f} s, {num_clips} clips")
        print(f"scan             {seconds:7.1f} s, {megabytes:.0f} MB, {playing / seconds:.1f} times as fast")
        if not options.scan_only:
            settings = [f"--{key}={value}" for key, value in vars(open_run(options.run).settings).items()]
            extract = ["extract", "--dataset", folder / "videos", "--out", folder / "store.zarr", *settings]
            seconds, megabytes, _ = time_command(*extract, "--max-clips=0", "--workers=0")
            print(f"extract          {seconds:7.1f} s, {megabytes:.0f} MB")
            print(f"the model alone  {num_clips * time_model(options.run, options.video):7.1f} s")


if __name__ == "__main__":
    main()
