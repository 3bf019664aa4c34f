"""CLIP's image tower on the face of a still, with tuned LayerNorms and a linear head.

It is built from our own blocks, since importing timm would double the time that a scan takes to start.

B stills, G patches a side, N patches that are kept, D width.
"""

import re
from itertools import product

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize, unfold

from dfpipe.detector.hub import fetch_checked
from dfpipe.detector.models.fused import clip_tower, patch_side
from dfpipe.detector.models.layers.clip import QuickGelu, clip_input, tune_norms_only
from dfpipe.detector.models.layers.transformer import Block
from dfpipe.records import STILL_SIZE

_CLIP_SIDE = 224
_WINDOW = (53, 253), (28, 228)  # the rows and columns of a still of 256 pixels that are read
_HEAD_GAIN = 10  # the features have unit length, so a head at the usual scale would learn too slowly

# From our names to those in OpenCLIP's file.
_RENAMES = [
    (r"^blocks", "transformer.resblocks"),
    (r"attention_norm", "ln_1"),
    (r"mlp_norm", "ln_2"),
    (r"qkv\.", "attn.in_proj_"),
    (r"project\.", "attn.out_proj."),
    (r"mlp\.0", "mlp.c_fc"),
    (r"mlp\.3", "mlp.c_proj"),
    (r"^first_norm", "ln_pre"),
    (r"^last_norm", "ln_post"),
    (r"^embed", "conv1"),
    (r"^class_token", "class_embedding"),
    (r"^positions", "positional_embedding"),
]


class FaceEncoder(nn.Module):
    def __init__(self, *, side: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        shape = {"width": width, "depth": depth, "heads": heads}
        self.tower, self.patch = clip_tower(shape), patch_side(shape)
        self.side, self.grid = side, side // self.patch
        self.embed = nn.Linear(3 * self.patch**2, width, bias=False)
        self.class_token = nn.Parameter(nn.init.normal_(torch.empty(width), std=0.02))
        self.positions = nn.Parameter(nn.init.normal_(torch.empty(1 + self.grid**2, width), std=0.02))
        self.first_norm, self.last_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(
            Block(width, heads=heads, mlp_width=4 * width, qkv_bias=True, activation=QuickGelu)
            for _ in range(depth)
        )
        self.head = nn.Linear(width, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        # The frozen tensors that came from CLIP's file, which a run leaves out.
        self.fetched: set[str] = set()
        # The corners hold only background, which costs a fifth of the time and would only be a shortcut.
        places = [(index + 0.5) / self.grid - 0.5 for index in range(self.grid)]
        self._kept = [
            n for n, (y, x) in enumerate(product(places, places)) if (x / 0.47) ** 2 + (y / 0.55) ** 2 < 1
        ]

    def forward(self, stills: Tensor) -> Tensor:
        """uint8 B H W 3, of any side, to the logit."""
        rows, columns = (
            slice(*(round(edge * stills.shape[1] / STILL_SIZE) for edge in span)) for span in _WINDOW
        )
        faces = clip_input(stills[:, rows, columns], self.side)
        patches = unfold(faces, self.patch, stride=self.patch).mT[:, self._kept]
        first = (self.class_token + self.positions[0]).expand(len(patches), 1, -1)
        tokens = self.first_norm(torch.cat([first, self.embed(patches) + self.positions[1:][self._kept]], 1))
        for block in self.blocks:
            tokens = block(tokens, first_only=block is self.blocks[-1])
        return _HEAD_GAIN * self.head(normalize(self.last_norm(tokens[:, 0]).float(), dim=1))[:, 0]

    def clip_weights(self) -> dict[str, Tensor]:
        """CLIP's tensors under our names, if it has this shape. Then only LayerNorms and the head train."""
        if not self.tower:
            return {}
        tune_norms_only(self)
        self.head.requires_grad_()
        self.fetched = {name for name, it in self.named_parameters() if not it.requires_grad}
        with safe_open(fetch_checked(self.tower.file), "pt") as file:
            names = (name for name in self.state_dict() if not name.startswith("head"))
            state = {name: file.get_tensor(_clips_name(name)) for name in names}
        first, rest = state["positions"][:1], state["positions"][1:]
        rest = rest.T.unflatten(1, (_CLIP_SIDE // self.patch, -1))
        resized = interpolate(rest[None], self.grid, mode="bicubic", antialias=True)[0].flatten(1).T
        return state | {
            "positions": torch.cat([first, resized]),
            "embed.weight": state["embed.weight"].flatten(1),
        }


def _clips_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return f"visual.{name}"
