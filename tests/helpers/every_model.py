"""Each kind of model at its tiny size, with a batch for it, and a backward pass for fake CUDA tensors."""

import functools

import numpy as np
import torch
from training_data import synthetic_frames

from dfpipe.detector.models import MODELS, model_class
from dfpipe.detector.models.custom import custom_class
from dfpipe.pipeline.spectrum.cpu import spectrum


class PlainNet(torch.nn.Module):
    """A model as a user would write it."""

    inputs = ("spectrum",)

    def __init__(self):
        super().__init__()
        self.conv, self.head = torch.nn.Conv2d(16, 4, 8, stride=8), torch.nn.Linear(4, 1)

    def forward(self, batch):
        return self.head(self.conv(batch["spectrum"].log1p()).relu().mean((2, 3)))


NAMES = [*MODELS, "timm:test_resnet", "PlainNet"]


def build(name):
    """For batches of two."""
    kind = custom_class(PlainNet) if name == "PlainNet" else model_class(name)
    changes = {"batch_size": 2} | ({"network": name[5:]} if name.startswith("timm:") else {})
    return kind.build(kind.preset("tiny").model_copy(update=changes))


@functools.cache
def samples():
    """A real one and a fake, as a store gives them."""
    clips = [synthetic_frames(seed, fake=bool(seed)) for seed in (0, 1)]
    stills = [np.pad(frames[0], [(16, 16), (16, 16), (0, 0)]) for frames in clips]
    return [
        {"frames": it, "spectrum": spectrum(it), "stills": still}
        for it, still in zip(clips, stills, strict=True)
    ]


def batch(inputs):
    """As the loader's workers give it."""
    mask = torch.zeros(2, 32, 14, 14)
    mask[1, :, 8:12, 3:7] = 0.1
    arrays = {
        name: torch.tensor(np.stack([it[name] for it in samples()])) for name in inputs if name != "mask"
    }
    return arrays | {
        "label": torch.tensor([0.0, 1]),
        "seed": torch.tensor([3, 4]),
        "mask": mask,
        "has_mask": torch.tensor([True, True]),
    }


def backward_by_hand(loss):
    """Calls each node of the graph in turn. torch's engine would ask the driver for a stream."""
    pending = {loss.grad_fn: {0: torch.ones_like(loss)}}
    with torch.no_grad():
        while pending:
            node = max(pending, key=lambda it: (not hasattr(it, "variable"), it._sequence_nr()))
            given = pending.pop(node)
            if hasattr(node, "variable"):
                node.variable.grad = given[0]  # refused unless it has the parameter's device
                continue
            run = getattr(node, "apply", node)
            gradients = run(*(given.get(place) for place in range(len(node._input_metadata))))
            if hasattr(node, "apply"):  # ours also answer for their arguments that are no tensors
                wanted = iter(
                    it for it, needed in zip(gradients, node.needs_input_grad, strict=True) if needed
                )
                gradients = [next(wanted) if after else None for after, _ in node.next_functions]
            gradients = gradients if isinstance(gradients, tuple | list) else [gradients]
            for (after, place), gradient in zip(node.next_functions, gradients, strict=True):
                if after and gradient is not None:
                    expected, sums = after._input_metadata[place], pending.setdefault(after, {})
                    sums[place] = sums.get(place, 0) + gradient.sum_to_size(expected.shape).to(expected.dtype)
