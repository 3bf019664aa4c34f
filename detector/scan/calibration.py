"""`dfpipe calibrate`: a run's threshold, set again on the user's own genuine videos."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from detector.pages.formats import count
from detector.report.copies import find_copies
from detector.runs import Fingerprint, Run
from detector.scan.verdicts import fit_to_judge
from detector.scan.watch import Clips, watch
from detector.threshold import FALSE_ALARMS, Calibration, GenuineVideo, load_calibration, require_rate
from pipeline.console import printable, say
from pipeline.errors import DfpipeError
from pipeline.settings import Device


def calibrate_run(
    run: Run,
    paths: Sequence[Path],
    open_clips: Callable[[Path], Clips],
    *,
    false_alarms: float | None = None,
    device: Device = "auto",
) -> Calibration:
    require_rate(false_alarms)
    if {"real", "fake"} <= {path.parent.name.lower() for path in paths}:
        raise DfpipeError("These videos include a fake/ folder: give only genuine ones, such as real/.")
    if not os.access(run.path, os.W_OK):
        raise DfpipeError(f"The run {run.path} is read-only: copy it, and calibrate the copy.")
    old = load_calibration(run.path)
    videos, left_out = [], Counter[str]()
    for video in watch(run, paths, open_clips, device=device):
        fit, reason = fit_to_judge(video)
        if reason:
            left_out[reason] += 1
            say(f"Left out {video.path}: {reason}.")
        else:
            genuine = GenuineVideo(
                name=printable(video.path.name),
                sha256=video.sha256,
                group=f"calibration/{video.sha256}",
                thumbnail=video.outcome.thumbnail,
                motion=video.first_motion,
                clips=list(fit),
            )
            videos.append(genuine)
    usable = _independent(_not_trained_on(videos, run))
    if not usable:
        reason = left_out.most_common(1)[0][0] if left_out and not videos else "the run was trained on them"
        raise DfpipeError(f"No video can set a threshold ({reason}), so nothing has changed: give others.")
    folder = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    earlier = {video.sha256: video for video in old.videos + old.earlier_videos} if old else {}
    calibration = Calibration(
        data=f"the folder {printable(folder.name or folder)}",
        videos=usable,
        false_alarms=false_alarms or FALSE_ALARMS,
        earlier_videos=list(earlier.values()),
    )
    calibration.save(run.path)
    return calibration


def _prints(videos: list[GenuineVideo]) -> list[Fingerprint]:
    return [Fingerprint(video.thumbnail, video.motion) for video in videos]


def _not_trained_on(videos: list[GenuineVideo], run: Run) -> list[GenuineVideo]:
    """A model scores its training videos too low, which would set the threshold too low."""
    trained = [video for video in run.videos if video.role == "train"]
    hashes = {video.sha256 for video in trained}
    copies = find_copies(
        _prints(videos), [video.fingerprint for video in trained], [it.group for it in trained]
    )
    kept = [
        video for video, copy in zip(videos, copies, strict=True) if copy < 0 and video.sha256 not in hashes
    ]
    if len(kept) < len(videos):
        say(f"Left out {count(len(videos) - len(kept), 'video')} of footage that the run was trained on.")
    return kept


def _independent(videos: list[GenuineVideo]) -> list[GenuineVideo]:
    """Copies of one video are one piece of evidence, so they get one group."""
    firsts = find_copies(_prints(videos), _prints(videos), [video.group for video in videos])
    for video, first in zip(videos, firsts, strict=True):
        if first >= 0:
            video.group = videos[first].group
    return videos
