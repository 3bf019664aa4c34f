"""No footage serves on two sides, in whatever copy it comes."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from project import TINY, edit, film
from videos import encode

import dfpipe
from dfpipe.detector.threshold import load_calibration
from dfpipe.fingerprint import Fingerprint
from dfpipe.footage import Footage, find_sources, independent_units
from dfpipe.pipeline.synthetic import head_frames

COPIES = {
    "trimmed": lambda frames: frames[6:],
    "mirrored": lambda frames: [cv2.flip(frame, 1) for frame in frames],
    "rescaled": lambda frames: [cv2.resize(frame, (240, 240)) for frame in frames],
    "letterboxed": lambda frames: [np.pad(frame, ((60, 60), (0, 0), (0, 0))) for frame in frames],
}


def copy_of(seed, path, kind="rescaled"):
    encode(Path(path), COPIES[kind](list(head_frames(seed, num_frames=72))), options={"crf": "23"})


def test_copies_of_training_videos_are_no_tests(project):
    for kind in COPIES:
        copy_of(0, f"copies/real/{kind}.mp4", kind)
    film("copies/real/other.mp4", 8)  # the same portrait, in another take
    split = dfpipe.report("copies").metrics["copies"]
    assert (split["refused"], split["videos"]) == (len(COPIES), 1)


def test_a_copy_of_a_training_video_does_not_validate_beside_it(project):
    copy_of(0, "videos/again.mp4", "trimmed")
    edit("mine.csv", "split\n", "split\nvideos/again.mp4,real,val\n")
    roles = {video.path: video.role for video in dfpipe.train(**TINY).videos}
    assert roles["videos/again.mp4"] == "val" and not {"videos/real/0.mp4", "videos/fake/0.mp4"} & set(roles)


@pytest.mark.parametrize("count", [2, 4, 70])
def test_any_number_of_copies_are_one_source(count):
    random = np.random.default_rng(0)
    same, other = (
        Fingerprint(random.integers(0, 250, 256).tolist(), random.random(31).tolist()) for _ in "ab"
    )
    videos = [Footage(f"g{number}", None, same) for number in range(count)] + [Footage("other", None, other)]
    assert len(set(find_sources(videos))) == 2
    assert len(set(find_sources(videos[:1], videos[1:-1]))) == 1


def test_one_persons_scenes_are_not_independent():
    groups = ["dfd/01__kitchen", "dfd/01__podium", "dfd/02__kitchen", "celebdf/id1_0000", "celebdf/id1_0001"]
    assert len(set(independent_units(groups, groups))) == 3


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("lines", [0, 3, 5])
def test_a_cut_list_of_videos_is_refused(project, lines, old_format):
    if old_format:
        record = json.loads(Path("runs/mine/run.json").read_text())
        Path("runs/mine/run.json").write_text(json.dumps(record | {"videos_sha256": None}))
        assert dfpipe.report().metrics["mine"]["videos"] == 2
    listed = Path("runs/mine/videos.jsonl")
    listed.write_text("".join(listed.read_text().splitlines(keepends=True)[:lines]))
    with pytest.raises(dfpipe.DfpipeError, match=r"videos\.jsonl is missing or damaged"):
        dfpipe.report("mine:all")


def test_calibration_takes_no_fake_and_no_copy_of_seen_footage(project):
    film("more/fake/tool/a.mp4", 9, forged=True)
    with pytest.raises(dfpipe.DfpipeError, match="folder of fakes"):
        dfpipe.calibrate("more")
    for number in (2, 3):  # one validated the run, and the other is in its store
        with pytest.raises(dfpipe.DfpipeError, match="as a fake"):
            dfpipe.calibrate(shutil.copy(f"videos/fake/{number}.mp4", "holiday.mp4"))
    copy_of(0, "genuine/trained.mp4", "mirrored")
    for kind in COPIES:
        copy_of(9, f"genuine/{kind}.mp4", kind)
    calibration = dfpipe.calibrate("genuine")
    assert (len(calibration.videos), calibration.num_sources, calibration.checkpoints) == (4, 1, 1)


def test_the_bound_allows_for_the_choice_of_checkpoint(project):
    calibration = load_calibration(dfpipe.load_detector("runs/mine").run)
    assert calibration.checkpoints == 2 and "among 2 checkpoints" in calibration.describe()
    assert calibration.operating_point().false_alarms == pytest.approx(1 - 0.05 / 2)
