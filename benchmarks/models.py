"""A model's fast form beside the plain network (Conv3d, BatchNorm apart, fp32), taken in turn in one run.

    taskset -c 0 python benchmarks/models.py                # PwTF and FTCN: scoring, and PwTF's training step
    python benchmarks/models.py --threads 2 --model pwtf
    python benchmarks/models.py --device cuda

Weights are random and at the paper's size. One CPU thread is timed in CPU seconds, all else by the clock.
"""

import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from dfpipe.detector.inference import load_detector, predict
from dfpipe.detector.models import model_class
from dfpipe.detector.runs import Run, publish_run
from dfpipe.detector.weights import load_model, save_weights
from dfpipe.records import Settings

RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.integers(0, 256, (1, 32, 224, 224, 3), np.uint8)
SPECTRA = (30 * RANDOM.random((1, 16, 224, 224))).astype(np.float16)


def random_run(name, folder):
    torch.manual_seed(0)
    kind = model_class(name)
    model = kind(kind.presets["paper"])
    for parameter in model.parameters():
        if not parameter.any():  # layers that start at zero would hide a difference in all before them
            torch.nn.init.normal_(parameter, std=0.2 if parameter.ndim == 1 else 0.01)
    save_weights(model.state_dict(), folder)
    return publish_run(
        Run(folder, name, "paper", model.config.model_dump(mode="json"), kind.inputs, Settings()), []
    )


def median_seconds(functions, repeats, device):
    """After one call each to warm up."""
    clock = time.process_time if device == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    times = [[] for _ in functions]
    for _ in range(1 + repeats):
        for function, taken in zip(functions, times, strict=True):
            start = clock()
            function()
            if device == "cuda":
                torch.cuda.synchronize()
            taken.append(clock() - start)
    return [statistics.median(taken[1:]) for taken in times]


def peak_gigabytes():
    """Of this process alone: `ru_maxrss` starts from the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def memory_of_scoring(folder, device):
    load_detector(folder, device=device).logits(FRAMES.repeat(2, 0), SPECTRA.repeat(2, 0))
    return peak_gigabytes()


def scoring(run, repeats, device):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        memory = fresh.submit(memory_of_scoring, run.path, device).result()
    model, detector = load_model(run).to(device), load_detector(run, device=device)
    side = 2048 if device == "cpu" else 8192
    matrix = torch.randn(side, side, device=device)

    def plain():
        return predict(model, {"frames": FRAMES[0], "spectrum": SPECTRA[0]}, detector.device)["logit"]

    def fast():
        return detector.logits(FRAMES, SPECTRA)[0]

    with FlopCounterMode(display=False) as counter:
        difference = plain()
    difference, gflop = abs(difference - fast()), counter.get_total_flops() / 1e9
    slow, quick, product = median_seconds([plain, fast, lambda: matrix @ matrix], repeats, device)
    rate = 2 * side**3 / product / 1e9
    print(f"{run.model}, scoring a clip: {gflop:.0f} GFLOP; the matrix product runs at {rate:.0f} GFLOPS")
    for name, seconds in (("plain", slow), ("fast", quick)):
        achieved = gflop / seconds
        print(f"  {name:5} {1000 * seconds:7.1f} ms  {achieved:5.0f} GFLOPS, {achieved / rate:.0%} of it")
    print(
        f"  {slow / quick:.2f} times as fast; logits differ by {difference:.1e}; peak memory {memory:.2f} GB"
    )


def training_step(run, repeats, device):
    """Forward, backward and update for one clip. The 3D branch is frozen in both."""
    model = load_model(run).to(device).train()
    optimizer = model.optimizer()
    batch = {
        "frames": torch.tensor(FRAMES),
        "spectrum": torch.tensor(SPECTRA).float(),
        "label": torch.ones(1),
    }
    batch = {name: tensor.to(device) for name, tensor in batch.items()}
    epoch = model.config.warm_up_epochs

    def step(losses):
        sum(losses.values()).backward()
        optimizer.step()
        optimizer.zero_grad()

    def plain():
        step(model.losses_of(model.outputs(batch), batch["label"], epoch))

    slow, quick = median_seconds([plain, lambda: step(model.losses(batch, epoch))], repeats, device)
    print(f"pwtf, a training step: plain {slow:.2f} s, fast {quick:.2f} s, {slow / quick:.2f} times as fast")


@click.command(help=__doc__)
@click.option("--model", "models", multiple=True, default=["pwtf", "ftcn"])
@click.option("--threads", default=1)
@click.option("--repeats", default=5)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
def main(models, threads, repeats, device):
    torch.set_num_threads(threads)
    print(f"torch {torch.__version__}, {device}, threads: {threads}, median of {repeats}")
    for name in models:
        with tempfile.TemporaryDirectory() as folder:
            run = random_run(name, Path(folder))
            scoring(run, repeats, device)
            if name == "pwtf":
                training_step(run, repeats, device)


if __name__ == "__main__":
    main()
