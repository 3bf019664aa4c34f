"""Every GPU path beside the plain network: how long it takes, and how far its results are from the CPU's.

    python benchmarks/gpu.py                 # `make test-gpu` runs this after the tests
    python benchmarks/gpu.py --device cpu    # the same code at the tiny size, for a machine with no GPU

Inputs and weights are random, so it needs no network and no videos. Times are medians, after one call to warm
up. A part that fails does not stop the others, and makes the exit status 1.
"""

import copy
import gc
import platform
import sys
import time
import traceback
from functools import partial
from importlib.metadata import version

import click
import numpy as np
import torch
from models import (
    CPU,
    median_seconds,
    plain_scorer,
    random_batch,
    random_model,
    random_sample,
    scorer,
    training_steps,
)

from dfpipe.detector.inference import Predictor
from dfpipe.detector.models import MODELS
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.loop import SPARE_MEMORY
from dfpipe.detector.training.step import TrainStep
from dfpipe.devices import choose_device, gpu_memory, is_out_of_memory
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.pipeline.spectrum.device import BATCH_CLIPS
from dfpipe.pipeline.spectrum.gpu import spectrum_torch

# fused and builtin train only a small part of a pretrained network, which cannot be had offline.
TRAINED = ("pwtf", "ftcn", "lttd", "spectral", "gend")
GOALS = {
    ("scoring", "pwtf"): "10 ms a sample",
    ("training", "pwtf"): "2.5 times as fast",
}


def spectra(device, repeats):
    """Extraction's kernel, with the copies to the device and back, beside the kernel of one CPU worker."""
    clips = np.stack([random_sample(seed)["frames"] for seed in range(1 if device == CPU else BATCH_CLIPS)])

    def here():
        return np.stack([spectrum(clip, residual="wrapped") for clip in clips])

    def there():
        return spectrum_torch(torch.from_numpy(clips).to(device), residual="wrapped").cpu().numpy()

    expected, found = here().astype(float), there().astype(float)
    slow, quick = (1000 * it / len(clips) for it in median_seconds([here, there], repeats, device))
    print(f"  {quick:.1f} ms a clip, and {slow:.1f} with the CPU's kernel")
    print(f"  values differ by at most {abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)


def scoring(name, size, device, repeats):
    """From arrays in the host's memory to logits there. Both forms are in full fp32."""
    model = random_model(name, size)
    samples = [random_sample(seed) for seed in range(2 if device == CPU else 16)]
    [expected] = plain_scorer(model, CPU)(samples[:1])
    plain, fast = plain_scorer(model, device), scorer(Predictor(model.to(device).for_inference(), device))
    forms = [lambda: plain(samples), lambda: fast(samples), lambda: fast(samples[:1])]
    slow, quick, alone = (1000 * it for it in median_seconds(forms, repeats, device))
    print(
        f"  {quick / len(samples):.1f} ms a sample among {len(samples)}, and {alone:.1f} alone; "
        f"plain {slow / len(samples):.1f}, so {slow / quick:.2f} times as fast"
    )
    found = np.array([fast(samples)[0], fast(samples[:1])[0]])
    print(f"  the logit differs from the CPU's {expected:.3f} by {abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def training(name, size, device, repeats):
    """Both forms take the same pass, which is the largest for which the plain network has room too."""
    model = random_model(name, size)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0  # its draws depend on the precision, and the two losses are to be compared
    count = fitted_pass(model, device)
    while not (measured := timed_steps(model, count, device, repeats)):
        count //= 2
        release_memory()
    (plain_loss, loss), (slow, quick) = measured
    print(
        f"  {1000 * quick:.0f} ms a step of {count}, or {count / quick:.1f} samples a second; "
        f"plain {1000 * slow:.0f} ms, so {slow / quick:.2f} times as fast"
    )
    print(f"  the first loss is {loss:.4f}, and the plain network's {plain_loss:.4f}")
    np.testing.assert_allclose(loss, plain_loss, rtol=0.1, atol=0.05)


def fitted_pass(model, device):
    stepper = TrainStep(copy.deepcopy(model), DistributedContext(device))
    stepper.fit_micro_batch(
        random_batch(model, 1, device),
        spare_bytes=int(SPARE_MEMORY * gpu_memory(device)),
        at_most=2 if device == CPU else model.config.batch_size,
    )
    print(f"  in {stepper.dtype}, a pass takes {stepper.micro_batch} of a batch of {model.config.batch_size}")
    return stepper.micro_batch


def timed_steps(model, count, device, repeats):
    """The two forms' first losses and their seconds a step, or None where that many samples do not fit."""
    losses, seconds = [], []
    try:
        for form in (0, 1):  # one at a time, so that neither takes memory from the other
            release_memory()
            step = training_steps(model, count, device)[form]
            losses.append(step())
            seconds += median_seconds([step], repeats, device)
            del step
    except RuntimeError as error:
        if count == 1 or not is_out_of_memory(error):
            raise
        return None
    return losses, seconds


def release_memory():
    gc.collect()
    torch.cuda.empty_cache()


def describe(device):
    print(f"dfpipe {version('dfpipe')}, torch {torch.__version__}, Python {platform.python_version()}")
    print(f"{platform.system()} on {platform.machine()}, threads: {torch.get_num_threads()}")
    if device.type == "cuda":
        name, count = torch.cuda.get_device_name(device), torch.cuda.device_count()
        libraries = f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        print(f"{name} with {gpu_memory(device) / 1e9:.0f} GB, one of {count}; {libraries}")


@click.command(help=__doc__)
@click.option("--device", "wanted", type=click.Choice(["cuda", "cpu"]), default="cuda")
@click.option("--size", type=click.Choice(["paper", "tiny"]), help="Default: paper on a GPU, tiny on a CPU.")
@click.option("--model", "models", type=click.Choice(list(MODELS)), multiple=True, default=list(MODELS))
@click.option("--repeats", default=3)
def main(wanted, size, models, repeats):
    try:
        device = torch.device(choose_device(wanted))
    except DfpipeError as error:
        raise click.ClickException(str(error)) from None
    size, started, failed = size or ("tiny" if device == CPU else "paper"), time.monotonic(), []
    describe(device)
    parts = {("spectra", "extract"): spectra}
    parts |= {("scoring", name): partial(scoring, name, size) for name in models}
    parts |= {("training", name): partial(training, name, size) for name in models if name in TRAINED}
    for (path, name), part in parts.items():
        goal = GOALS.get((path, name)) if size == "paper" else None
        print(f"{name}, {path}" + (f" (the goal on an H100 is {goal})" if goal else ""), flush=True)
        try:
            part(device, repeats)
        except Exception:  # whoever sends us the output should need only one run
            traceback.print_exc(file=sys.stdout)
            failed.append(f"{name}, {path}")
        release_memory()
    outcome = f"These failed: {'; '.join(failed)}." if failed else "All results agree."
    print(f"{outcome} It took {time.monotonic() - started:.0f} s on {device}, at the {size} size.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
