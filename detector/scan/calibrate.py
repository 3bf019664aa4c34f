"""`dfpipe calibrate`: a run's thresholds, set again on the user's own genuine videos."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from dfpipe.detector.leakage import exposures, find_exposures
from dfpipe.detector.pages.formats import count
from dfpipe.detector.quality import REENCODINGS
from dfpipe.detector.ready import fetch_weights
from dfpipe.detector.runs import Run, SeenVideo
from dfpipe.detector.scan.scoring import OpenStream, Reading, score_videos
from dfpipe.detector.scoring import by_person, why_unjudged
from dfpipe.detector.threshold import FALSE_ALARMS, Calibration, GenuineVideo, ScoredVersion, load_calibration
from dfpipe.errors import DfpipeError
from dfpipe.footage import Footage
from dfpipe.options import CalibrateOptions
from dfpipe.pipeline.catalogue.user_folder import label_of_folders
from dfpipe.pipeline.store.reader import Store, open_store
from dfpipe.records import Video
from dfpipe.terminal import abbreviate, printable, say


def calibrate_run(
    run: Run, paths: Sequence[Path], open_stream: OpenStream, options: CalibrateOptions, *, decoders: int = 1
) -> Calibration:
    if faked := [str(path) for path in paths if label_of_folders(path.absolute().parent.parts) == "fake"]:
        raise _not_genuine(faked, "a folder of fakes, such as fake/")
    if not run.ready and not os.access(run.path, os.W_OK):
        raise DfpipeError(f"The run {run.path} is read-only: copy it, and calibrate the copy.")
    fetch_weights(run)
    old = load_calibration(run)
    store = open_store(run.store) if run.store and run.store.exists() else None
    fakes = _known_fakes(run, store)
    versions: dict[Path, list[ScoredVersion]] = defaultdict(list)
    footage, left_out = {}, Counter[str]()
    jobs = [(path, perturbation) for perturbation in (None, *REENCODINGS) for path in paths]
    for video in score_videos([run], jobs, open_stream, device=options.device, decoders=decoders):
        [reading] = video.readings
        if video.sha256 and video.sha256 in fakes:
            raise _not_genuine([str(video.path)], "the run's data as a fake")
        if reading.samples.get(0):
            versions[video.path].append(_version(reading))
            if not video.perturbation:
                footage[video.path] = Footage(
                    f"calibration/{video.sha256}", video.sha256, reading.fingerprint
                )
        elif not video.perturbation:
            left_out[reason := str(why_unjudged(reading.outcome))] += 1
            say(f"Left out {video.path}: {reason}.")

    # A model scores its training videos too low, and a copy of a validation video may be of its fake.
    seen = [exposure for exposure in exposures(run, store) if exposure.use != "calibrated on"]
    validated = {it.sha256 for it in run.videos if it.role == "val"} - {
        it.sha256 for it in run.videos if it.role == "train"
    }
    usable = [
        GenuineVideo.of(printable(path.name), own, versions[path], source=source)
        for (path, own), source, exposure in zip(
            footage.items(), *find_exposures([*footage.values()], seen), strict=True
        )
        if not exposure or own.sha256 in validated
    ]
    if unusable := len(footage) - len(usable):
        say(f"Left out {count(unusable, 'video')} of footage that the run was trained or validated on.")
    if not usable:
        reason = left_out.most_common(1)[0][0] if left_out and not footage else "the run was trained on them"
        raise DfpipeError(f"No video can set a threshold ({reason}), so nothing has changed: give others.")
    folder = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    earlier = {video.sha256: video for video in old.videos + old.earlier_videos} if old else {}
    calibration = Calibration(
        data=f"the folder {printable(folder.name or folder)}",
        videos=usable,
        false_alarms=options.false_alarms or FALSE_ALARMS,
        earlier_videos=list(earlier.values()),
        checkpoints=run.num_checkpoints if validated & {video.sha256 for video in usable} else 1,
        fakes=old.fakes if old else [],
        earlier_threshold=old.operating_point().threshold if old else None,
    )
    calibration.save(run.own_folder)
    if run.ready:
        say(
            f"Your thresholds for {run.ready} are in {run.own_folder}. Delete that folder to go back to "
            "the shipped ones."
        )
    return calibration


def _known_fakes(run: Run, store: Store | None) -> set[str | None]:
    known: list[SeenVideo | Video] = [*run.videos, *(store.videos() if store else ())]
    return {it.sha256 for it in known if it.label == "fake"} - {
        it.sha256 for it in known if it.label == "real"
    }


def _version(reading: Reading) -> ScoredVersion:
    """Its quality is that of the person who is seen longest."""
    people = by_person(reading.samples[0])
    return ScoredVersion(
        clips=reading.samples[0], quality=reading.qualities[max(people, key=lambda it: len(people[it]))]
    )


def _not_genuine(names: list[str], where: str) -> DfpipeError:
    return DfpipeError(
        f"Nothing has changed, since {abbreviate(names)} is in {where}: give only genuine videos."
    )
