"""What the models on OpenAI's CLIP share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, silu

_MEAN, _STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class QuickGelu(nn.Module):
    """x sigmoid(1.702 x). In scoring it works in place, which saves passes over the largest tensor."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return silu(1.702 * x) / 1.702
        return silu(x.mul_(1.702), inplace=True).div_(1.702)


def standardised(stills: Tensor, side: int, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    """uint8 B H W 3 to standard scores, B 3 side side. The shrinking is bicubic and antialiased."""
    images = stills.movedim(3, 1).float()
    if images.shape[2:] != (side, side):
        images = interpolate(images, side, mode="bicubic", antialias=True).clamp(0, 255)
    return (images / 255 - images.new_tensor(mean)[:, None, None]) / images.new_tensor(std)[:, None, None]


def clip_input(stills: Tensor, side: int) -> Tensor:
    return standardised(stills, side, _MEAN, _STD)


def tune_norms_only(network: nn.Module) -> None:
    network.requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.LayerNorm):
            module.requires_grad_()
