"""Training on a real store: steps at the paper's size, and what the cache saves.

    taskset -c 0 python benchmarks/training.py steps STORE --model pwtf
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
from models import peak_gigabytes

from dfpipe.detector.data.sampler import BatchSampler, on_device, read_ahead, read_batch
from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.models import model_class
from dfpipe.detector.training.config import configure
from dfpipe.detector.training.distributed import init_distributed
from dfpipe.detector.training.step import TrainStep
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.store.reader import open_store


@click.group(help=__doc__)
def main():
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


@main.command()
@click.argument("store")
@click.option("--model", "name", default="pwtf")
@click.option("--steps", "num_steps", default=20)
@click.option("--batch", default=1)
def steps(store, name, num_steps, batch):
    """The trainer's own reader and step, past any warm-up. A stage that would come first stays untrained."""
    store, context = open_store(store), init_distributed("auto")
    config = configure(name, "paper", {"batch_size": batch, "micro_batch": batch}, None)
    torch.manual_seed(0)
    model = model_class(name)(config)
    model.load_pretrained()
    stepper, inputs = TrainStep(model, context), model.training_inputs()
    sampler = BatchSampler(select_videos(store).train, batch_size=batch, seed=0, flip=True)
    draws = islice(chain.from_iterable(map(sampler.epoch, count())), num_steps)
    batches = read_ahead(lambda batch: read_batch(store, batch, inputs), draws, context.loader_threads)
    clock = time.process_time if context.device.type == "cpu" else time.perf_counter
    seconds, losses, waited, started = [], [], 0.0, time.perf_counter()
    for _ in range(num_steps):
        start, asked = clock(), time.perf_counter()
        arrays = next(batches)
        waited += time.perf_counter() - asked
        terms = stepper.step([on_device(arrays, context.device)], epoch=config.epochs - 1, progress=0)
        seconds.append(clock() - start)
        losses.append(sum(terms.values()))
    waiting = waited / (time.perf_counter() - started)
    print(
        f"{name}, {num_steps} steps of {batch} on {context.device}: median "
        f"{statistics.median(seconds):.2f} s, "
        f"peak memory {peak_gigabytes():.1f} GB, waiting for data {waiting:.2%}"
    )
    print("losses:", *(f"{loss:.2f}" for loss in losses))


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
