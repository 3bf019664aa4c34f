"""dfpipe's own model: measures of flicker beside a pretrained image encoder."""

from dfpipe.detector.hub import HubFile

ENCODER_FILE = HubFile(
    repository="timm/vit_base_patch16_clip_224.openai",
    name="open_clip_model.safetensors",
    revision="977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
    sha256="4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f",
    num_bytes=598_516_980,
    terms="It is OpenAI's CLIP ViT-B/16, which that repository offers under the Apache 2.0 licence.",
)
