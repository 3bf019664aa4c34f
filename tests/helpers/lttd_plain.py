"""LTTD as its paper reads, with a model's weights: the reference for the tests and the benchmark."""

import torch
from torch.nn.functional import max_pool3d


def plain_logit(model, frames):
    """For one clip, uint8 (32, 224, 224, 3)."""
    halves = torch.stack([_half(model, frames[:16]), _half(model, frames[16:])])
    return halves.sigmoid().mean().logit()


def _half(model, frames):
    local, aggregation = model.local, model.aggregation
    pixels = (frames.float() - 114) / 58
    corners = [(top, left) for top in range(0, 224, 16) for left in range(0, 224, 16)]
    patches = torch.stack([pixels[:, top : top + 16, left : left + 16] for top, left in corners])

    def enhance(level, y):
        y = max_pool3d(local.enhancements[level].conv(y), (1, 2, 2))  # 196 C T P P
        return y, local.enhancements[level].linear(y.permute(0, 2, 3, 4, 1).flatten(2)).sigmoid()

    y, gate = enhance(0, patches.permute(0, 4, 1, 2, 3).contiguous())
    tokens = local.embed(patches.flatten(2)) * gate
    tokens = torch.cat([local.temporal_token.expand(196, -1, -1), tokens], 1) + local.positions
    for level, blocks in enumerate(local.stages, 1):
        for block in blocks:
            tokens = block(tokens)
        y, gate = enhance(level, y)
        tokens[:, 1:] *= gate

    tokens = torch.cat([aggregation.class_token, tokens[None, :, 0]], 1)
    for block in aggregation.blocks:
        tokens = block(tokens)
    return aggregation.head(aggregation.norm(tokens[:, 0]))[0, 0]
