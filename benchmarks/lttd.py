"""LTTD's fast form beside a plain one with the same weights, taken in turn in one run.

    taskset -c 0 python benchmarks/lttd.py

Weights are random and at the paper's size. One CPU thread is timed in CPU seconds, all else by the clock.
Training steps: `python benchmarks/training.py steps STORE --model lttd`.
"""

import copy

import click
import torch
from models import FRAMES, median_seconds
from tests.lttd_plain import plain_logit
from torch.utils.flop_counter import FlopCounterMode

from dfpipe.detector.models.lttd.model import PAPER, Lttd


@click.command(help=__doc__)
@click.option("--threads", default=1)
@click.option("--repeats", default=5)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
def main(threads, repeats, device):
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    model, frames = Lttd(PAPER).eval(), torch.tensor(FRAMES)
    model.adapt({"frames": frames})
    model, frames = model.to(device), frames.to(device)
    derived = copy.deepcopy(model).for_inference()
    side = 2048 if device == "cpu" else 8192
    matrix = torch.randn(side, side, device=device)
    forms = {"plain": lambda: plain_logit(model, frames[0]), "fast": lambda: derived({"frames": frames})[0]}

    logits, gflop = {}, {}
    with torch.inference_mode():
        for name, form in forms.items():  # each is credited only with the operations that it runs
            with FlopCounterMode(display=False) as counter:
                logits[name] = float(form())
            gflop[name] = counter.get_total_flops() / 1e9
        *seconds, product = median_seconds([*forms.values(), lambda: matrix @ matrix], repeats, device)
    rate = 2 * side**3 / product / 1e9
    print(f"torch {torch.__version__}, {device}, threads: {threads}, median of {repeats}")
    print(f"lttd, scoring both halves of a clip; the matrix product runs at {rate:.0f} GFLOPS")
    for name, taken in zip(forms, seconds, strict=True):
        share = gflop[name] / taken / rate
        print(f"  {name:5} {taken:5.2f} s  {gflop[name]:.0f} GFLOP  {share:.0%} of that rate")
    difference = abs(logits["plain"] - logits["fast"])
    print(f"  {seconds[0] / seconds[1]:.2f} times as fast; logits differ by {difference:.1e}")


if __name__ == "__main__":
    main()
