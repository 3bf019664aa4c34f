"""`dfpipe calibrate`: a run's threshold, set again on the user's own genuine videos."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from dfpipe.detector.leakage import exposures, find_exposures
from dfpipe.detector.pages.formats import count
from dfpipe.detector.runs import Run, SeenVideo
from dfpipe.detector.scan.scoring import Clips, score_videos
from dfpipe.detector.scan.verdicts import fit_to_judge
from dfpipe.detector.threshold import FALSE_ALARMS, Calibration, GenuineVideo, load_calibration
from dfpipe.errors import DfpipeError
from dfpipe.footage import Footage
from dfpipe.pipeline.catalogue.user import label_of_folders
from dfpipe.pipeline.store.reader import open_store
from dfpipe.records import Device, Video
from dfpipe.terminal import abbreviate, printable, say


def calibrate_run(
    run: Run,
    paths: Sequence[Path],
    open_clips: Callable[[Path], Clips],
    *,
    false_alarms: float | None = None,
    device: Device = "auto",
) -> Calibration:
    if faked := [str(path) for path in paths if label_of_folders(path.absolute().parent.parts) == "fake"]:
        raise _not_genuine(faked, "a folder of fakes, such as fake/")
    if not os.access(run.path, os.W_OK):
        raise DfpipeError(f"The run {run.path} is read-only: copy it, and calibrate the copy.")
    old = load_calibration(run.path)
    store = open_store(run.store) if run.store and run.store.exists() else None
    known: list[SeenVideo | Video] = [*run.videos, *(store.videos() if store else ())]
    fakes = {it.sha256 for it in known if it.label == "fake"} - {
        it.sha256 for it in known if it.label == "real"
    }
    videos, left_out = [], Counter[str]()
    for video in score_videos(run, paths, open_clips, device=device):
        if video.sha256 and video.sha256 in fakes:
            raise _not_genuine([str(video.path)], "the run's data as a fake")
        fit, reason = fit_to_judge(video)
        if reason:
            left_out[reason] += 1
            say(f"Left out {video.path}: {reason}.")
        else:
            videos.append((video, fit))

    # A model scores its training videos too low, and a copy of a validation video may be of its fake.
    footage = [Footage(f"calibration/{video.sha256}", video.sha256, video.fingerprint) for video, _ in videos]
    seen = [exposure for exposure in exposures(run, store) if exposure.use != "calibrated on"]
    validated = {it.sha256 for it in run.videos if it.role == "val"} - {
        it.sha256 for it in run.videos if it.role == "train"
    }
    usable = [
        GenuineVideo.of(printable(video.path.name), own, fit, source=source)
        for (video, fit), own, source, exposure in zip(
            videos, footage, *find_exposures(footage, seen), strict=True
        )
        if not exposure or video.sha256 in validated
    ]
    if len(usable) < len(videos):
        say(
            f"Left out {count(len(videos) - len(usable), 'video')} of footage that the run was trained or "
            "validated on."
        )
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
        checkpoints=run.num_checkpoints if validated & {video.sha256 for video in usable} else 1,
    )
    calibration.save(run.path)
    return calibration


def _not_genuine(names: list[str], where: str) -> DfpipeError:
    return DfpipeError(
        f"Nothing has changed, since {abbreviate(names)} is in {where}: give only genuine videos."
    )
