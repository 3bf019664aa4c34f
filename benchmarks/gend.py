"""GenD's scoring beside plain timm and the machine's matrix product, taken in turn in one run.

    python benchmarks/gend.py [--threads 2]

Weights are random and of the published shape. One thread is timed in CPU seconds, and more by the clock.
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
import timm
import torch
from models import median_seconds, peak_gigabytes, random_run

from dfpipe import load_detector
from dfpipe.detector.models.layers.linear import linear

GFLOP = 2 * 81  # a picture
SIDE = 2048
STILLS = np.random.default_rng(0).integers(0, 256, (4, 256, 256, 3), np.uint8)


def memory_of_scoring(folder: Path) -> float:
    load_detector(folder, device="cpu").still_logits(STILLS)
    return peak_gigabytes()


@click.command(help=__doc__)
@click.option("--threads", default=1)
@click.option("--repeats", default=3)
@torch.inference_mode()
def main(threads: int, repeats: int) -> None:
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder:
        run = random_run("gend", Path(folder))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            memory = fresh.submit(memory_of_scoring, run.path).result()
        detector = load_detector(run, device="cpu")
        plain = timm.create_model("vit_large_patch14_clip_quickgelu_224", num_classes=0).eval()
        pictures, matrix = torch.randn(len(STILLS), 3, 224, 224), torch.randn(SIDE, SIDE)
        *times, product = median_seconds(
            [
                lambda: plain(pictures),
                lambda: detector.still_logits(STILLS),
                lambda: linear(matrix, matrix, None),
            ],
            repeats,
        )
    rate = 2 * SIDE**3 / product / 1e9
    print(f"The matrix product runs at {rate:.0f} GFLOPS. Scoring peaks at {memory:.2f} GB.")
    for name, seconds in zip(("plain timm", "dfpipe"), times, strict=True):
        print(
            f"{name}: {seconds / len(STILLS):.2f} s a picture, {GFLOP * len(STILLS) / seconds / rate:.0%} "
            "of it"
        )


if __name__ == "__main__":
    main()
