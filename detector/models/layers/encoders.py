"""The temporal and the spatial transformer encoder: one layer each, read out at the class token.

B clips, D width, T = 16 steps of the 3D branch, H x W its pixels, K parts.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from dfpipe.detector.models.layers.transformer import Block
from dfpipe.records import CLIP_FRAMES


class TemporalEncoder(nn.Module):
    """TTE"""

    def __init__(self, width: int, *, heads: int, dropout: float) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 1 + CLIP_FRAMES // 2, width))
        self.block = Block(width, heads=heads, mlp_width=2 * width, dropout=dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, steps: Tensor) -> Tensor:
        """B T D to B D"""
        tokens = torch.cat([self.class_token.expand(len(steps), -1, -1), steps], dim=1) + self.positions
        return self.norm(self.block(tokens, first_only=True)[:, 0])


class SpatialEncoder(nn.Module):
    """STE"""

    def __init__(self, width: int, *, side: int, has_parts: bool, heads: int, dropout: float) -> None:
        super().__init__()
        self.side = side
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.class_position = nn.Parameter(torch.randn(1, 1, width))
        with torch.device("cpu"):  # arithmetic on the meta device would import torch's compiler
            self.positions = nn.Buffer(position_table(side, width))
        self.embed_pixel = nn.Linear(width, width)
        if has_parts:
            self.embed_part = nn.Sequential(
                nn.Linear(2 * width, width), nn.LayerNorm(width), nn.Linear(width, width)
            )
            self.part_marker = nn.Parameter(torch.randn(1, 1, width))
        self.block = Block(width, heads=heads, mlp_width=2 * width, dropout=dropout)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def forward(self, pixels: Tensor, parts: Tensor | None, centres: Tensor | None) -> Tensor:
        """B HW D, B K 2D and B K 2 to the class token, B D. `output` turns that into the embedding."""
        first = (self.class_token + self.class_position).expand(len(pixels), -1, -1)
        tokens = [first, self.embed_pixel(pixels) + self.positions]
        if parts is not None and centres is not None:
            tokens.append(self.embed_part(parts) + self.position_at(centres.detach()) + self.part_marker)
        return self.block(torch.cat(tokens, dim=1), first_only=True)[:, 0]

    def position_at(self, centres: Tensor) -> Tensor:
        """The table, sampled bilinearly at (row, column) in 0..1: B K 2 to B K D."""
        table = self.positions.T.reshape(1, -1, self.side, self.side)
        return grid_sample(table, 2 * centres.flip(2)[None] - 1, align_corners=True)[0].permute(1, 2, 0)


def position_table(side: int, width: int) -> Tensor:
    """A row for each pixel, row by row: sine and cosine of its column, then of its row."""
    frequencies = 10000 ** -torch.linspace(0, 1, width // 4)
    rows, columns = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    row, column = (axis.reshape(-1, 1) * frequencies for axis in (rows, columns))
    return torch.cat([column.sin(), column.cos(), row.sin(), row.cos()], dim=1)
