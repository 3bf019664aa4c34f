"""Fitting the part of a model that needs no gradient steps, such as a regression on fixed measures."""

from collections.abc import Iterator

import torch

from dfpipe.detector.data.loader import load_batches
from dfpipe.detector.data.sampler import BatchSampler
from dfpipe.detector.models.base import Batch, Model
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.plan import Plan
from dfpipe.terminal import progress

_MOST_BATCHES = 5000  # far more than a few hundred weights need


def fit_at_once(model: Model, plan: Plan, context: DistributedContext) -> None:
    """Only the main process fits. The others get its buffers before each validation."""
    if not (context.is_main and (recipe := plan.config.fitting())):
        return
    videos = [video for video in plan.selection.train if video.num_clips and plan.store.main_clips(video)]
    if not any(video.label == "real" and not video.perturbation for video in videos):
        context.say("No genuine training video has a clip, so the model will judge by its stills alone.")
        return
    drawn = BatchSampler(videos, recipe, seed=plan.seed).epoch(0)[:_MOST_BATCHES]

    def batches() -> Iterator[Batch]:
        inputs = [name for name in model.inputs if name != "stills"]
        with progress(f"Measuring clips for {plan.model}", len(drawn) * recipe.batch_size, "clips") as bar:
            for batch in load_batches(plan.store, drawn, inputs, device=context.device, workers=0):
                yield batch
                bar.advance(recipe.batch_size)

    with torch.no_grad():
        model.to(context.device).fit(batches())
