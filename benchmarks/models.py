"""A model's fast form beside the plain network (Conv3d, BatchNorm apart, fp32), taken in turn in one run.

    python benchmarks/models.py                # PwTF and FTCN: scoring, and PwTF's training step
    python benchmarks/models.py --threads 2 --model pwtf

Weights are random and at the paper's size. One thread is timed in CPU seconds, and more by the clock.
For a GPU, see gpu.py.
"""

import copy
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

from dfpipe.detector.inference import Predictor, load_detector
from dfpipe.detector.models import model_class
from dfpipe.detector.runs import Run, publish_run
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep
from dfpipe.detector.weights import load_model, save_weights
from dfpipe.records import Settings

CPU = torch.device("cpu")


def random_sample(seed=0):
    random = np.random.default_rng(seed)
    return {
        "frames": random.integers(0, 256, (32, 224, 224, 3), np.uint8),
        "spectrum": (30 * random.random((16, 224, 224))).astype(np.float16),
        "stills": random.integers(0, 256, (256, 256, 3), np.uint8),
    }


def random_batch(size, device):
    samples = [random_sample(seed) for seed in range(size)]
    batch = {name: torch.tensor(np.stack([it[name] for it in samples])) for name in samples[0]}
    batch |= {
        "spectrum": batch["spectrum"].float(),
        "label": torch.arange(size).remainder(2).float(),
        "seed": torch.arange(size),
        "mask": torch.zeros(size, 32, 14, 14),
        "has_mask": torch.ones(size, dtype=torch.bool),
    }
    return {name: tensor.to(device) for name, tensor in batch.items()}


def random_model(name, size="paper"):
    torch.manual_seed(0)
    kind = model_class(name)
    model = kind.build(kind.preset(size))
    for parameter in model.parameters():
        if not parameter.any():  # layers that start at zero would hide a difference in all before them
            torch.nn.init.normal_(parameter, std=0.2 if parameter.ndim == 1 else 0.01)
    return model.eval()


def random_run(name, folder):
    model = random_model(name)
    save_weights(model.state_dict(), folder)
    return publish_run(
        Run(folder, name, "paper", model.config.model_dump(mode="json"), model.inputs, Settings()), []
    )


def median_seconds(functions, repeats, device=CPU):
    """After one call each to warm up."""
    clock = time.process_time if device == CPU and torch.get_num_threads() == 1 else time.perf_counter
    times = [[] for _ in functions]
    for _ in range(1 + repeats):
        for function, taken in zip(functions, times, strict=True):
            start = clock()
            function()
            if device.type == "cuda":
                torch.cuda.synchronize()
            taken.append(clock() - start)
    return [statistics.median(taken[1:]) for taken in times]


def peak_gigabytes():
    """Of this process alone: `ru_maxrss` starts from the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def memory_of_scoring(folder):
    detector = load_detector(folder, device="cpu")
    list(detector.predict([random_sample()] * 2, detector.clip_inputs))
    return peak_gigabytes()


def scoring(run, repeats):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        memory = fresh.submit(memory_of_scoring, run.path).result()
    unfolded, detector = Predictor(load_model(run), CPU), load_detector(run, device="cpu")
    side, samples = 2048, [random_sample()]
    matrix = torch.randn(side, side)

    def plain():
        return next(unfolded.predict(samples, run.inputs))["logit"]

    def fast():
        return next(detector.predict(samples, run.inputs))["logit"]

    with FlopCounterMode(display=False) as counter:
        difference = plain()
    difference, gflop = abs(difference - fast()), counter.get_total_flops() / 1e9
    slow, quick, product = median_seconds([plain, fast, lambda: matrix @ matrix], repeats)
    rate = 2 * side**3 / product / 1e9
    print(f"{run.model}, scoring a clip: {gflop:.0f} GFLOP; the matrix product runs at {rate:.0f} GFLOPS")
    for name, seconds in (("plain", slow), ("fast", quick)):
        achieved = gflop / seconds
        print(f"  {name:5} {1000 * seconds:7.1f} ms  {achieved:5.0f} GFLOPS, {achieved / rate:.0%} of it")
    print(
        f"  {slow / quick:.2f} times as fast; logits differ by {difference:.1e}; peak memory {memory:.2f} GB"
    )


def training_steps(model, size, device):
    """A step on `size` samples as the plain network takes it and as the trainer does, each with its own
    model.

    The plain one is in fp32 with torch's usual optimiser. PwTF's 3D branch is frozen in both.
    """
    plain_model, fast_model = copy.deepcopy(model).to(device).train(), copy.deepcopy(model)
    fast_model.config = model.config.model_copy(update={"batch_size": size, "micro_batch": size})
    stepper = TrainStep(fast_model, DistributedContext(device))
    batch, epoch = random_batch(size, device), model.config.epochs - 1
    optimizer = plain_model.optimizer()
    for group in optimizer.param_groups:
        group |= {"fused": None, "lr": group["lr"] * model.rate_factor(0)}

    def plain():
        torch.manual_seed(0)
        if hasattr(plain_model, "losses_of"):
            terms = plain_model.losses_of(plain_model.outputs(batch), batch["label"], epoch)
        else:
            terms = plain_model.losses(batch, epoch)
        (loss := sum(terms.values())).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    def fast():
        torch.manual_seed(0)
        return sum(stepper.step([batch], epoch=epoch, progress=0).values())

    return plain, fast


def training(run, repeats):
    plain, fast = training_steps(load_model(run), 1, CPU)
    losses = {plain: [], fast: []}
    slow, quick = median_seconds([lambda it=it: losses[it].append(it()) for it in losses], repeats)
    print(f"pwtf, a training step: plain {slow:.2f} s, fast {quick:.2f} s, {slow / quick:.2f} times as fast")
    first, second = (f"{abs(one - other):.1e}" for one, other in [*zip(*losses.values(), strict=True)][:2])
    print(f"  their losses differ by {first} in the first step, and by {second} after its update")


@click.command(help=__doc__)
@click.option("--model", "models", multiple=True, default=["pwtf", "ftcn"])
@click.option("--threads", default=1)
@click.option("--repeats", default=5)
@click.option("--only", type=click.Choice(["scoring", "training"]))
def main(models, threads, repeats, only):
    torch.set_num_threads(threads)
    print(f"torch {torch.__version__}, threads: {threads}, median of {repeats}")
    for name in models:
        with tempfile.TemporaryDirectory() as folder:
            run = random_run(name, Path(folder))
            if only != "training":
                scoring(run, repeats)
            if name == "pwtf" and only != "scoring":
                training(run, repeats)


if __name__ == "__main__":
    main()
