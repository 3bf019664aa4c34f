"""dfpipe's own model: measures of flicker beside a pretrained image encoder."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dfpipe.detector.hub import HubFile


class Tower(NamedTuple):
    """One of the image towers of OpenAI's CLIP."""

    patch: int  # the side of a patch, in pixels
    file: HubFile


_TERMS = "It is OpenAI's CLIP {}, which that repository offers under the Apache 2.0 licence."
_TOWERS = {
    (768, 12, 12): Tower(
        16,
        HubFile(
            repository="timm/vit_base_patch16_clip_224.openai",
            name="open_clip_model.safetensors",
            revision="977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
            sha256="4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f",
            num_bytes=598_516_980,
            terms=_TERMS.format("ViT-B/16"),
        ),
    ),
    (1024, 24, 16): Tower(
        14,
        HubFile(
            repository="timm/vit_large_patch14_clip_224.openai",
            name="open_clip_model.safetensors",
            revision="18d0535469bb561bf468d76c1d73aa35156c922b",
            sha256="9ce2e8a8ebfff3793d7d375ad6d3c35cb9aebf3de7ace0fc7308accab7cd207e",
            num_bytes=1_710_517_724,
            terms=_TERMS.format("ViT-L/14"),
        ),
    ),
}


def clip_tower(config: Mapping[str, Any]) -> Tower | None:
    """The tower that has the width, depth and heads of builtin's settings, if there is one."""
    return _TOWERS.get((config["width"], config["depth"], config["heads"]))


def patch_side(config: Mapping[str, Any]) -> int:
    return tower.patch if (tower := clip_tower(config)) else 16
