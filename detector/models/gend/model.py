"""GenD's network and recipe. Only the LayerNorms and the linear head are trained.

B stills, N tokens, D width.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import timm
import torch
from pydantic import Field, model_validator
from safetensors.torch import load_file
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor, nn
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    normalize,
    pdist,
    scaled_dot_product_attention,
)

from dfpipe.detector.hub import fetch
from dfpipe.detector.models.base import Batch, Config, Count, Factor, Model, Width, warm_cosine
from dfpipe.detector.models.layers.clip import QuickGelu, clip_input, tune_norms_only

_TOWER = "vit_large_patch14_clip_quickgelu_224"
_OPENAI = "timm/vit_large_patch14_clip_224.openai", "open_clip_model.safetensors"
_CYCLE_EPOCHS = 10

# From the names in the authors' file, which are those of transformers, to timm's.
_RENAMES = [
    (r"^model\.linear", "head"),
    (r"^feature_extractor\.vision_model", "tower"),
    (r"embeddings\.class_embedding", "cls_token"),
    (r"embeddings\.patch_embedding", "patch_embed.proj"),
    (r"embeddings\.position_embedding\.weight", "pos_embed"),
    (r"pre_layrnorm", "norm_pre"),
    (r"post_layernorm", "norm"),
    (r"encoder\.layers", "blocks"),
    (r"layer_norm(\d)", r"norm\1"),
    (r"self_attn\.out_proj", "attn.proj"),
]


class GendConfig(Config):
    width: Width
    depth: Count
    heads: Count
    side: int = Field(ge=28, le=448, multiple_of=14)
    alignment_weight: Factor
    uniformity_weight: Factor

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads, which is {self.heads}")
        return self


PAPER = GendConfig(
    width=1024,
    depth=24,
    heads=16,
    side=224,
    alignment_weight=0.1,
    uniformity_weight=0.5,
    epochs=30,
    samples_per_video=32,
    batch_size=128,
    learning_rate=3e-4,
    weight_decay=0,
    augment="usual",
)
TINY = PAPER.model_copy(
    update={
        "width": 64,
        "depth": 2,
        "heads": 2,
        "side": 56,
        "epochs": 10,
        "samples_per_video": 4,
        "batch_size": 16,
        "learning_rate": 3e-3,
    }
)


class Gend(Model):
    presets: ClassVar = {"paper": PAPER, "tiny": TINY}
    inputs = ("stills",)
    fast_linears = True
    resizes_stills = True
    cpu_micro_batch = 8

    def __init__(self, config: GendConfig) -> None:
        super().__init__(config)
        shape: dict[str, Any] = {
            "embed_dim": config.width,
            "depth": config.depth,
            "num_heads": config.heads,
            "img_size": config.side,
        }
        self.tower: Any = timm.create_model(_TOWER, num_classes=0, act_layer=QuickGelu, **shape)
        self.head = nn.Linear(config.width, 2)
        tune_norms_only(self.tower)

    def features(self, stills: Tensor) -> Tensor:
        """The class token at unit length, B D. Of the last block only that token's path is computed."""
        tower, (*blocks, last) = self.tower, self.tower.blocks
        patches = tower.patch_embed(clip_input(stills, self.config.side))
        tokens = tower.norm_pre(
            torch.cat([tower.cls_token.expand(len(patches), -1, -1), patches], 1) + tower.pos_embed
        )
        for block in blocks:
            tokens = block(tokens)
        query, key, value = (
            last.attn.qkv(last.norm1(tokens)).unflatten(2, (3, self.config.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        first = tokens[:, 0] + last.attn.proj(
            scaled_dot_product_attention(query[:, :, :1], key, value).flatten(1)
        )
        return normalize(tower.norm(first + last.mlp(last.norm2(first))).float(), dim=1)

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.features(batch["stills"])).diff(dim=1)[:, 0]  # class 1 is fake

    def losses(self, batch: Batch, epoch: int) -> dict[str, Tensor]:
        features, labels = self.features(batch["stills"]), batch["label"]
        # The cross-entropy of the two classes. torch lists its usual form as not deterministic on a GPU.
        logits = self.head(features).diff(dim=1)[:, 0]
        terms = {"classification": binary_cross_entropy_with_logits(logits, labels)}
        if len(labels) > 1:
            distances, alike = pdist(features).square(), pdist(labels[:, None]) == 0
            terms["alignment"] = (
                self.config.alignment_weight * (distances * alike).sum() / alike.sum().clamp(min=1)
            )
            terms["uniformity"] = self.config.uniformity_weight * (-2 * distances).exp().mean().log()
        return terms

    def rate_factor(self, progress: float) -> float:
        """Cycles of ten epochs, each rising for one epoch and then falling along a cosine."""
        cycle = min(_CYCLE_EPOCHS, self.config.epochs)
        return warm_cosine(
            math.modf(progress * self.config.epochs / cycle)[0], warm_up=1 / _CYCLE_EPOCHS, start=0.03
        )

    def load_pretrained(self) -> None:
        """OpenAI's weights, where this is the shape that they have."""
        if all(getattr(self.config, name) == getattr(PAPER, name) for name in ("width", "depth", "heads")):
            state = checkpoint_filter_fn(load_file(fetch(*_OPENAI)), self.tower)
            self.tower.load_state_dict({key: it for key, it in state.items() if not key.startswith("head")})

    def load_weights(self, state: Mapping[str, Tensor]) -> None:
        super().load_weights(from_authors(state) if is_authors_layout(state) else state)


def is_authors_layout(state: Mapping[str, Tensor]) -> bool:
    return any(key.startswith("feature_extractor.") for key in state)


def from_authors(theirs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The authors' tensors under our names, with q, k and v stacked. Their projection is never used."""
    state = {}
    for key, value in theirs.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        state[key] = value.float()
    for key in [key for key in state if "self_attn.q_proj" in key]:
        parts = [
            state.pop(name) for letter in "qkv" if (name := key.replace("q_proj", f"{letter}_proj")) in state
        ]
        state[key.replace("self_attn.q_proj", "attn.qkv")] = torch.cat(parts)
    for key in state.keys() & {"tower.cls_token", "tower.pos_embed"}:
        state[key] = torch.atleast_2d(state[key])[None]
    return {
        key: value
        for key, value in state.items()
        if "visual_projection" not in key and "position_ids" not in key
    }
