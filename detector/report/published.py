"""The papers' own video-level AUCs, all trained on FF++ c23, and when ours may stand beside them."""

from dfpipe.detector.report.selection import TestSet
from dfpipe.records import DEFAULT_COMPRESSION

SOURCES = "FTCN: ICCV 2021. PwTF: ICCV 2025, arXiv 2507.02398. LTTD: NeurIPS 2022, arXiv 2207.02803."

AUCS = {
    "ff++": {"FTCN": 0.995, "PwTF": 0.997, "LTTD": 0.994},
    "celebdf": {"FTCN": 0.869, "PwTF": 0.897, "LTTD": 0.893},
    "dfdc": {"LTTD": 0.804},
    "dfdc-3215": {"FTCN": 0.740, "PwTF": 0.752},
    "faceshifter": {"FTCN": 0.988, "PwTF": 0.993, "LTTD": 0.995},
    "deeperforensics": {"FTCN": 0.988, "PwTF": 0.994, "LTTD": 0.985},
    "dfd": {"FTCN": 0.944, "PwTF": 0.973},
    "kodf": {"FTCN": 0.884, "PwTF": 0.913},
}

# Other releases go by the same names, so the count tells whether these are the papers' videos.
_NUM_VIDEOS = {
    "ff++": 700,
    "celebdf": 518,
    "dfdc": 5000,
    "dfdc-3215": 3215,
    "faceshifter": 280,
    "deeperforensics": 280,
    "dfd": 3431,
}

# On FF++: the mean of each perturbation's five levels.
PERTURBED = {
    "saturation": {"FTCN": 0.980, "PwTF": 0.991, "LTTD": 0.989},
    "contrast": {"FTCN": 0.937, "PwTF": 0.958, "LTTD": 0.964},
    "block": {"FTCN": 0.901, "PwTF": 0.919, "LTTD": 0.961},
    "noise": {"FTCN": 0.538, "PwTF": 0.550, "LTTD": 0.826},
    "blur": {"FTCN": 0.950, "PwTF": 0.973, "LTTD": 0.975},
    "pixelate": {"FTCN": 0.948, "PwTF": 0.975, "LTTD": 0.986},
    "compress": {"FTCN": 0.837, "PwTF": 0.880, "LTTD": 0.950},
}

# PwTF on each FF++ method, when it was trained on the other three.
LEFT_OUT = {"Deepfakes": 0.999, "FaceSwap": 0.998, "Face2Face": 0.971, "NeuralTextures": 0.969}


def has_figures(selection: TestSet) -> bool:
    """A user's own folder may bear a known name; its source is then a path."""
    return selection.listing.source in AUCS


def comparable(selection: TestSet) -> tuple[dict[str, float], str | None]:
    """The papers' AUCs on exactly these videos, or else none and the reason."""
    if not has_figures(selection):
        return {}, None
    dataset, found, listed = selection.listing.source, len(selection.entries), sum(selection.listed.values())
    if dataset == "dfdc" and selection.part == "test" and found == listed == _NUM_VIDEOS["dfdc-3215"]:
        return AUCS["dfdc-3215"], None
    if not selection.is_protocol:
        return {}, "these videos are not the papers' test protocol"
    if selection.compression not in (None, DEFAULT_COMPRESSION):
        return {}, f"the papers test at {DEFAULT_COMPRESSION}"
    if found < listed:
        return {}, f"only {found} of the protocol's {listed} videos were found"
    if not (expected := _NUM_VIDEOS.get(dataset)):
        return {}, "the size of the papers' protocol is not known, so it cannot be told that all was found"
    if found != expected:
        return {}, f"the papers' protocol has {expected} videos, and this one {found}"
    return AUCS[dataset], None
