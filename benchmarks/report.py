"""How long `report` takes beside the model alone, on a test set of a protocol's size.

    python benchmarks/report.py RUN VIDEO [--videos 700] [--all]

Every test video has the clips of VIDEO, which RUN must not have seen. Times are CPU seconds, with start-up.
The model is timed inside the same process, and counts only for the videos as they are, not shuffled.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
from store import fill_store

import dfpipe
from dfpipe.detector.runs import SCORES_FILE

TIMED = """
import json, sys, time
from dfpipe.cli import main
from dfpipe.detector.inference import Predictor

seconds, count, predict = 0, 0, Predictor._predict

def timed(*arguments):
    global seconds, count
    started = time.process_time()
    predictions = predict(*arguments)
    seconds, count = seconds + time.process_time() - started, count + len(predictions)
    return predictions

Predictor._predict = timed
main(sys.argv[1:], standalone_mode=False)
print(json.dumps([time.process_time(), seconds / count]))
"""


@click.command(help=__doc__)
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--videos", default=700, help="The size of the test set. FF++'s is 700.")
@click.option("--all", "everything", is_flag=True, help="Also time --no-shuffled and --shuffled.")
def main(run, video, videos, everything):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "one").mkdir()
        shutil.copy(video, scratch / "one")
        one = dfpipe.extract(scratch / "one", out=scratch / "one.zarr", max_clips=0, workers=0)
        _, store = fill_store(scratch / "many", videos, like=one.store / one.videos[0].folder)
        copy = shutil.copytree(run, scratch / "run", ignore=shutil.ignore_patterns("report"))
        command = [sys.executable, "-c", TIMED, "report", "--run", copy, "--store", store, "--split=many:all"]
        print("| report | samples | seconds | the model alone | ratio |\n|---|---|---|---|---|")
        for flags in [[], *[["--no-shuffled"], ["--shuffled"]] * everything]:
            (copy / SCORES_FILE).unlink(missing_ok=True)
            output = subprocess.check_output([*command, "--device=cpu", *flags], stderr=subprocess.DEVNULL)
            seconds, seconds_a_sample = json.loads(output.splitlines()[-1])
            count = len((copy / "report/clips.csv").read_bytes().splitlines()) - 1
            model, title = count * seconds_a_sample, " ".join(flags) or "by default"
            print(f"| {title} | {count} | {seconds:.1f} | {model:.1f} | {seconds / model:.2f} |", flush=True)


if __name__ == "__main__":
    main()
