"""Training on a real store: steps at the paper's size, the loader alone, and what the cache saves.

    taskset -c 0 python benchmarks/training.py steps STORE --model pwtf
    python benchmarks/training.py loader STORE --workers 1 --workers 2
    taskset -c 0 python benchmarks/training.py cache STORE --dataset ff++

The share of a whole run spent waiting for data is in its log.jsonl: `seconds_waiting` over `seconds`.
"""

import statistics
import time
from itertools import chain, count, islice

import av
import click
import cv2
import numpy as np
import torch
from models import CPU, peak_gigabytes

from dfpipe.detector.data.loader import load_batches, spare_cores
from dfpipe.detector.data.sampler import BatchSampler
from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.models import model_class
from dfpipe.detector.models.base import Config
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store.reader import open_store

# What is read, the settings, and how many times --samples are read.
LOADS = {
    "clips with spectra, self-blended and degraded": (
        ["frames", "spectrum"],
        Config(batch_size=4, self_blend=0.5, degrade=0.3),
        1,
    ),
    "clips with spectra, only mirrored": (["frames", "spectrum"], Config(batch_size=4), 3),
    "stills, self-blended and harshly augmented": (
        ["stills"],
        Config(batch_size=16, self_blend=0.35, augment="harsh"),
        8,
    ),
}


@click.group(help=__doc__)
def main():
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def draw(store, config, inputs, num_batches):
    sampler = BatchSampler(select_videos(store, inputs=inputs).train, config, seed=0)
    return list(islice(chain.from_iterable(map(sampler.epoch, count())), num_batches))


@main.command()
@click.argument("store")
@click.option("--model", "name", default="pwtf")
@click.option("--steps", "num_steps", default=20)
@click.option("--batch", default=1)
def steps(store, name, num_steps, batch):
    """The trainer's own loader and step on a CPU, from random weights and past any warm-up."""
    store, kind = open_store(store), model_class(name)
    config = kind.preset("paper").model_copy(update={"batch_size": batch, "micro_batch": batch})
    torch.manual_seed(0)
    stepper = TrainStep(kind.build(config), DistributedContext(CPU))
    drawn, inputs = draw(store, config, kind.inputs, num_steps), stepper.model.training_inputs()
    batches = load_batches(store, drawn, inputs, device=CPU, workers=spare_cores(CPU))
    seconds, losses, waited, started = [], [], 0.0, time.perf_counter()
    for _ in range(num_steps):
        start, asked = time.process_time(), time.perf_counter()
        tensors = next(batches)
        waited += time.perf_counter() - asked
        terms = stepper.step([tensors], epoch=config.epochs - 1, progress=0)
        seconds.append(time.process_time() - start)
        losses.append(sum(terms.values()))
    waiting = waited / (time.perf_counter() - started)
    print(
        f"{name}, {num_steps} steps of {batch}: median {statistics.median(seconds):.2f} s, "
        f"peak memory {peak_gigabytes():.1f} GB, waiting for data {waiting:.2%}"
    )
    print("losses:", *(f"{loss:.2f}" for loss in losses))


@main.command()
@click.argument("store")
@click.option("--workers", "counts", multiple=True, default=[1, 2])
@click.option("--samples", default=200, help="Of the slowest load. The quicker ones read more.")
@click.option("--repeats", default=3)
def loader(store, counts, samples, repeats):
    """Samples a second by the clock, with no model, and with the time to start the workers included."""
    store = open_store(store)
    for title, (inputs, config, factor) in LOADS.items():
        drawn = draw(store, config, inputs, factor * samples // config.batch_size)
        rates = {workers: [] for workers in counts}
        for workers in counts * repeats:
            start = time.perf_counter()
            batches = load_batches(store, drawn, inputs, device=CPU, workers=workers)
            rates[workers].append(sum(len(it["label"]) for it in batches) / (time.perf_counter() - start))
        print(title)
        for workers, own in rates.items():
            rate = statistics.median(own)
            print(
                f"  workers: {workers}, {rate:.1f} a second ({min(own):.1f} to {max(own):.1f}), "
                f"{rate / statistics.median(rates[counts[0]]):.2f} times the first"
            )


def on_the_fly(path, clip, residual):
    """At its cheapest: the face's place is known, and the clip is the video's first."""
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        frames = islice(container.decode(video=0), clip.start_frame, clip.start_frame + 32)
        images = (frame.reformat(format="rgb24", threads=1).to_ndarray() for frame in frames)
        return spectrum(
            np.stack([cv2.warpAffine(it, clip.transform, (224, 224)) for it in images]), residual=residual
        )


@main.command()
@click.argument("store")
@click.option("--dataset", default="ff++")
def cache(store, dataset):
    """CPU time for one clip of each training video, with all files in the page cache."""
    store = open_store(store)
    root, videos = store.listings()[dataset].root, select_videos(store, datasets=[dataset]).train

    def milliseconds(read):
        for _ in range(2):
            start = time.process_time()
            for video in videos:
                read(video, store.main_clips(video)[0])
        return 1000 * (time.process_time() - start) / len(videos)

    decoding = milliseconds(lambda video, clip: on_the_fly(root / video.path, clip, store.settings.residual))
    print(f"{len(videos)} videos of {dataset}. Decoding, cropping and the spectrum: {decoding:.1f} ms a clip")
    for names in (["frames", "spectrum"], ["spectrum"]):
        cached = milliseconds(lambda _, clip, names=names: [clip.arrays[name] for name in names])
        print(
            f"  {' and '.join(names)} from the store: {cached:.1f} ms, {decoding / cached:.1f} times as fast"
        )


if __name__ == "__main__":
    main()
