"""From clips' logits to a video's score, and from videos' scores to the papers' figures.

A new metric is a function here, and a field of `Figures` in `report/results.py`. Labels are 1 or True for
fake, and every figure needs both classes. scikit-learn is imported on use, since `scan` needs none of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

RESAMPLES = 2000
_PREFIX = "logit_"


def to_probabilities(logits: ArrayLike) -> np.ndarray:
    """In float64: in float32 every logit above 17 becomes exactly 1, and confident videos would tie."""
    return expit(np.asarray(logits, np.float64))


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(labels, scores))


def average_precision(labels: ArrayLike, scores: ArrayLike) -> float:
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(labels, scores))


def eer(labels: ArrayLike, scores: ArrayLike) -> float:
    """The false-alarm rate at which the ROC curve, drawn with straight lines, misses as often."""
    from sklearn.metrics import roc_curve

    false_alarms, detections, _ = roc_curve(labels, scores)
    return float(np.interp(1, false_alarms + detections, false_alarms))


def auc_bounds(
    measured: float, *, reals: int, fakes: int, unscored_reals: int, unscored_fakes: int
) -> tuple[float, float]:
    """The AUC had every pair with an unscored video in it been ranked wrongly, and rightly."""
    known = reals * fakes / ((reals + unscored_reals) * (fakes + unscored_fakes))
    return measured * known, measured * known + (1 - known)


def resampled_aucs(labels: ArrayLike, scores: ArrayLike, groups: Sequence[str]) -> np.ndarray:
    """The AUCs of bootstrap draws of whole groups, since fakes of one source are not independent.

    The draws depend on the groups alone, so two models' results on the same videos pair up.
    Draws that hold one class are left out.
    """
    fake = np.asarray(labels, bool)
    names, group = np.unique(groups, return_inverse=True)
    levels, level = np.unique(np.asarray(scores), return_inverse=True)
    fake_group, fake_level, real_group, real_level = group[fake], level[fake], group[~fake], level[~fake]
    random = np.random.default_rng(0)
    aucs = []
    for _ in range(RESAMPLES):
        # A draw only reweights the videos, so they are sorted once and not for each draw.
        times_drawn = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        fakes = np.bincount(fake_level, times_drawn[fake_group], len(levels))
        reals = np.bincount(real_level, times_drawn[real_group], len(levels))
        if pairs := fakes.sum() * reals.sum():
            aucs.append((fakes * (reals.cumsum() - reals / 2)).sum() / pairs)
    return np.array(aucs)


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95 % of bootstrap draws."""
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)


@dataclass(frozen=True, slots=True)
class Branch:
    logit: float  # its part of the face's mean logit: above 0 speaks for a fake
    share: float  # of the parts' sizes, whichever way they point


def branch_logits(prediction: Mapping[str, SupportsFloat]) -> dict[str, float]:
    """One clip's, by branch. Empty for a model with no branches."""
    return {key.removeprefix(_PREFIX): float(it) for key, it in prediction.items() if key.startswith(_PREFIX)}


def branch_shares(face: Sequence[Mapping[str, float]]) -> dict[str, Branch]:
    """From the `branch_logits` of a face's clips."""
    parts = {name: fmean(clip.get(name, 0) for clip in face) for name in face[0]}
    total = sum(map(abs, parts.values()))
    return {
        name: Branch(part, abs(part) / total if total else 1 / len(parts)) for name, part in parts.items()
    }


def describe_branches(branches: Mapping[str, Branch]) -> str:
    return ", ".join(
        f"{name} {it.share:.0%} (towards {'fake' if it.logit > 0 else 'real'})"
        for name, it in branches.items()
    )
