"""Each model's fast form on a CPU beside its plain network, which has 3D convolutions and separate BatchNorm.

    python benchmarks/models.py                # scoring with PwTF, FTCN and LTTD, and PwTF's training step
    python benchmarks/models.py --threads 2 --model pwtf --only training

Weights are random and at the paper's size, and the two forms take turns in one run. One thread is timed in
CPU seconds, and more by the clock. For a GPU, see gpu.py.
"""

import copy
import multiprocessing
import runpy
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from dfpipe.detector.inference import Predictor, load_detector, to_tensor
from dfpipe.detector.models import model_class
from dfpipe.detector.models.layers.linear import linear
from dfpipe.detector.models.lttd.model import Lttd
from dfpipe.detector.numerics import full_precision
from dfpipe.detector.runs import Run, publish_run
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.step import TrainStep
from dfpipe.detector.weights import load_model, save_weights
from dfpipe.records import Settings

CPU = torch.device("cpu")
PLAIN_LTTD = Path(__file__).parents[1] / "tests/helpers/lttd_plain.py"


def random_sample(seed=0):
    random = np.random.default_rng(seed)
    return {
        "frames": random.integers(0, 256, (32, 224, 224, 3), np.uint8),
        "spectrum": (30 * random.random((16, 224, 224))).astype(np.float16),
        "stills": random.integers(0, 256, (256, 256, 3), np.uint8),
    }


def random_batch(model, size, device):
    samples = [random_sample(seed) for seed in range(min(size, 16))]
    arrays = {name: np.stack([it[name] for it in islice(cycle(samples), size)]) for name in model.inputs}
    batch = {name: to_tensor(array, device) for name, array in arrays.items()} | {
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
    if isinstance(model, Lttd):  # as before training, or its gates would hardly depend on the pixels
        model.adapt(random_batch(model, 1, CPU))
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


def plain_scorer(model, device):
    """A function from samples to their logits, by the model's plain network."""
    model = copy.deepcopy(model).to(device)
    if not isinstance(model, Lttd) or model.config.detail:
        return scorer(Predictor(model, device))
    # LTTD's own definition is already arranged for speed. The tests have it as its paper reads.
    plain_logit = runpy.run_path(str(PLAIN_LTTD))["plain_logit"]

    def score(samples):
        with torch.inference_mode(), full_precision(device):
            return np.array([plain_logit(model, to_tensor(it["frames"], device)).item() for it in samples])

    return score


def scorer(predictor):
    return lambda samples: np.array(
        [it["logit"] for it in predictor.predict(samples, predictor.model.inputs)]
    )


def scoring(run, repeats):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        memory = fresh.submit(memory_of_scoring, run.path).result()
    plain, fast = plain_scorer(load_model(run), CPU), scorer(load_detector(run, device="cpu"))
    side, samples = 2048, [random_sample()]
    matrix = torch.randn(side, side)
    with FlopCounterMode(display=False) as counter:
        expected = plain(samples)
    difference, gflop = abs(expected - fast(samples)).item(), counter.get_total_flops() / 1e9
    forms = [lambda: plain(samples), lambda: fast(samples), lambda: linear(matrix, matrix, None)]
    slow, quick, product = median_seconds(forms, repeats)
    rate = 2 * side**3 / product / 1e9
    print(f"{run.model}, scoring: plain {slow:.3f} s, fast {quick:.3f} s, {slow / quick:.2f} times as fast")
    print(f"  logits differ by {difference:.1e}; peak memory {memory:.2f} GB")
    print(
        f"  the plain form's {gflop:.0f} GFLOP take {gflop / rate:.3f} s at a matrix product's {rate:.0f} "
        "GFLOPS"
    )


def training_steps(model, size, device):
    """Two functions that each take a step on `size` samples: the plain network's, and the trainer's.

    The plain one has no mixed precision, and torch's usual optimiser. PwTF's 3D branch is frozen in both.
    """
    plain_model, fast_model = copy.deepcopy(model).to(device).train(), copy.deepcopy(model)
    fast_model.config = model.config.model_copy(update={"batch_size": size, "micro_batch": size})
    stepper = TrainStep(fast_model, DistributedContext(device))
    batch, epoch = random_batch(model, size, device), model.config.epochs - 1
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
@click.option("--model", "models", multiple=True, default=["pwtf", "ftcn", "lttd"])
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
