"""Each branch's share of a score, for a model whose logit is a sum of branches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import SupportsFloat

_PREFIX = "logit_"


@dataclass(frozen=True, slots=True)
class Branch:
    logit: float  # its part of the face's mean logit: above 0 speaks for a fake
    share: float  # of the parts' sizes, whichever way they point


def branch_logits(prediction: Mapping[str, SupportsFloat]) -> dict[str, float]:
    """One clip's, by branch. Empty for a model with no branches."""
    return {key.removeprefix(_PREFIX): float(it) for key, it in prediction.items() if key.startswith(_PREFIX)}


def branch_shares(face: Sequence[Mapping[str, float]]) -> dict[str, Branch]:
    """From the `branch_logits` of a face's clips."""
    parts = {name: fmean(clip[name] for clip in face) for name in face[0]}
    total = sum(map(abs, parts.values()))
    return {
        name: Branch(part, abs(part) / total if total else 1 / len(parts)) for name, part in parts.items()
    }


def describe_branches(branches: Mapping[str, Branch]) -> str:
    return ", ".join(
        f"{name} {it.share:.0%} (towards {'fake' if it.logit > 0 else 'real'})"
        for name, it in branches.items()
    )
