"""The names and levels of the perturbations. `perturb.py` applies them, and needs the codecs."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from dfpipe.errors import DfpipeError

LEVELS: dict[str, tuple[float, ...]] = {
    "saturation": (0.4, 0.3, 0.2, 0.1, 0.0),  # the factor on chroma
    "contrast": (0.85, 0.725, 0.6, 0.475, 0.35),  # the factor on every value
    "block": (16, 32, 48, 64, 80),  # gray squares for each 256 pixels of the shorter side
    "noise": (0.001, 0.002, 0.005, 0.01, 0.05),  # the variance on Y, Cb and Cr, on a scale of 0..1
    "blur": (7, 9, 13, 17, 21),  # the Gaussian kernel's size
    "pixelate": (2, 3, 4, 5, 6),  # the factor of shrinking
    "compress": (30, 32, 35, 38, 40),  # x264's CRF
    # The PwTF paper does not give its qualities, so these two rows are ours.
    "jpeg": (90, 70, 50, 30, 10),
    "webp": (90, 70, 50, 30, 10),
    # What a platform does to an upload. It is none of the papers', and so no part of `all`.
    "reencode": (1, 0.7, 0.5, 0.35, 0.25),  # the factor on the frame's sides
}
REENCODE_CRFS = (30, 26, 30, 26, 30)
PAPER_KINDS = [kind for kind in LEVELS if kind != "reencode"]


def is_reencoded(perturbation: str | None) -> bool:
    return bool(perturbation and perturbation.startswith("reencode:"))


def parse_perturbations(texts: Iterable[str]) -> list[str]:
    """Names such as "noise:3", each once, from NAME:LEVEL, NAME:all and all, alone or between commas."""
    names = []
    for text in (part.strip() for given in texts for part in given.split(",")):
        kind, colon, level = (part.strip() for part in text.lower().partition(":"))
        if kind != "all" and kind not in LEVELS:
            close = get_close_matches(re.sub(r"[\W\d_]", "", kind), LEVELS, n=1)
            remedy = f"write it as {close[0]}:3" if close else f"choose from {', '.join(LEVELS)} or all"
            raise DfpipeError(f"There is no perturbation '{text}'; {remedy}.")
        levels = ["1", "2", "3", "4", "5"]
        if level in levels:
            levels = [level]
        elif level != "all" and (colon or kind != "all"):
            raise DfpipeError(f"The perturbation '{text}' needs a level from 1 to 5, such as {kind}:3.")
        names += [
            f"{each}:{level}" for each in (PAPER_KINDS if kind == "all" else [kind]) for level in levels
        ]
    return list(dict.fromkeys(names))
