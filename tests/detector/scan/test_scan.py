"""Scans of generated clips with a trained model. test_judging_commands.py starts from video files."""

import functools
import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from judging import HOSTILE_NAMES, fresh_run, text_in_browser
from stores import make_clip
from streams import Stream, calibrate, files, scan
from training_data import PATCH, synthetic_frames

from dfpipe.detector.models import model_class
from dfpipe.detector.runs import publish_run
from dfpipe.detector.scan.gallery import flicker_map
from dfpipe.detector.scan.terminal import show_json, show_scans
from dfpipe.detector.threshold import load_calibration
from dfpipe.detector.weights import save_weights
from dfpipe.errors import DfpipeError
from dfpipe.fingerprint import Fingerprint
from dfpipe.records import Outcome


@functools.cache
def clip(fake, **where):
    return make_clip(synthetic_frames(8, fake=fake), **where)  # the picture of a validation video


@pytest.fixture
def run(tmp_path_factory):
    return fresh_run(tmp_path_factory)


def test_pages_and_the_terminal_keep_names_as_text(run, tmp_path, capsys):
    few = load_calibration(run)
    many = [
        it.model_copy(update={"group": f"{n}{it.group}", "source": None})
        for n in range(99)
        for it in few.videos
    ]
    few.model_copy(update={"videos": many}).save(run.path)
    streams = [
        Stream([clip(False), clip(True, track=1)]),
        Stream([clip(False)]),
        Stream([], Outcome("failed", "x")),
    ]
    paths, open_clips = files(tmp_path, dict(zip(HOSTILE_NAMES, streams, strict=True)))
    results = list(scan(run, paths, open_clips, out=tmp_path / "pages"))
    assert [result.verdict for result in results] == ["likely_fake", "no_sign", "cannot_assess"]

    show_scans(results)
    shown = capsys.readouterr().out
    assert "[red]\\x1b[2J" in shown
    assert "\x1b" not in shown
    assert "set on 297 genuine videos of the validation split of made" in shown
    show_json(results)
    assert [json.loads(line)["path"] for line in capsys.readouterr().out.splitlines()] == [*map(str, paths)]

    pages = [tmp_path / result.page for result in results]
    forged, plain, unread, index = text_in_browser(*pages, tmp_path / "pages/index.html")
    assert "<script>x.mp4 found signs of forgery in person" in forged
    assert "<script>x.mp4" in index
    assert all(page.name in (tmp_path / "pages/index.html").read_text() for page in pages)
    assert "data:image/webp" in pages[0].read_text()
    assert hashlib.sha256(b"<script>x.mp4").hexdigest() in forged
    assert all(
        words in forged
        for words in (
            "Likely fake",
            "Person 2",
            "sound is not checked",
            "spectral",
            "500 kbit/s",
            "2020-02-02",
        )
    )
    assert "No sign of forgery" in plain
    assert "unreadable file" in unread


def test_the_flicker_map_is_brightest_where_pixels_flicker():
    heat = flicker_map(clip(True).frames).sum(axis=2)
    inside = np.zeros((224, 224), bool)
    inside[PATCH[1:]] = True
    assert inside.flat[heat.argmax()]
    assert heat[inside].mean() > heat[~inside].mean()


def test_a_weakly_calibrated_run_accuses_no_one_and_points_to_the_ready_detectors(run, tmp_path, capsys):
    [result] = scan(run, *files(tmp_path, {"a.mp4": Stream([clip(True)])}))
    assert (result.verdict, bool(result.faces[0].flagged)) == ("inconclusive", True)
    show_scans([result])
    assert "--run gend --run builtin" in capsys.readouterr().out


def test_several_detectors_share_one_decoding(run, tmp_path_factory, tmp_path):
    paths, open_stream = files(tmp_path, {"a.mp4": Stream([clip(True)])})
    other, opened = fresh_run(tmp_path_factory, "other", seed=1), []
    [result] = scan([run, other], paths, lambda *it, **how: opened.append(it) or open_stream(*it, **how))
    alone = [next(scan(it, paths, open_stream)).score for it in (run, other)]
    assert {it.name: it.score for it in result.detectors} == dict(zip(["run", "other"], alone, strict=True))
    assert len(opened) == 1


def test_without_a_threshold_videos_are_ranked_until_calibrated(run, tmp_path, capsys):
    (run.path / "calibration.json").unlink()
    paths, open_clips = files(tmp_path, {"a.mp4": Stream([clip(False)]), "b.mp4": Stream([clip(True)])})
    results = list(scan(run, paths, open_clips))
    assert [(result.verdict, result.threshold) for result in results] == [("uncalibrated", None)] * 2
    show_scans(results)
    ranking = capsys.readouterr().out.partition("Ranked")[2]
    assert ranking.index("b.mp4") < ranking.index("a.mp4")

    calibrate(run, paths[:1], open_clips, false_alarms=0.96)
    assert [result.verdict for result in scan(run, paths, open_clips)] == ["no_sign", "likely_fake"]


def test_calibration_leaves_out_training_videos_and_counts_copies_once(run, tmp_path):
    def stream(picture):
        return Stream([clip(False)], thumbnail=np.random.default_rng(picture).permutation(256).tolist())

    streams = {
        "a": stream(1),
        "copy of a": stream(1),
        "b": stream(2),
        "trained": stream(3),
        "encoded": stream(4),
    }
    streams["empty"] = Stream([], Outcome("no_face", "no face found"))
    seen = replace(run.videos[0], label="real")
    encoded = Fingerprint(stream(4).outcome.thumbnail, clip(False).motion)
    trained = [
        replace(seen, sha256=hashlib.sha256(b"trained").hexdigest()),
        replace(seen, fingerprint=encoded),
    ]
    paths, open_clips = files(tmp_path, streams)
    run = publish_run(run, trained)
    calibrate(run, paths, open_clips, false_alarms=0.01)

    saved = load_calibration(run)
    assert [video.name for video in saved.videos] == ["a", "copy of a", "b"]
    assert (saved.num_sources, saved.false_alarms, len(saved.earlier_videos)) == (2, 0.01, 3)
    assert {len(video.reencoded) for video in saved.videos} == {3}
    assert "of 3 known fakes, where the threshold before it caught 3" in saved.describe()
    with pytest.raises(DfpipeError, match="no face found"):
        calibrate(run, paths[-1:], open_clips)
    with pytest.raises(DfpipeError, match="only genuine"):
        calibrate(run, [tmp_path / "real/a", tmp_path / "fake/a"], open_clips)
    assert load_calibration(run).model_dump() == saved.model_dump()


def test_pwtf_shows_its_proposed_parts(run, tmp_path):
    kind = model_class("pwtf")
    config = kind.presets["tiny"]
    save_weights(kind(config).state_dict(), run.path)
    pwtf = replace(run, model="pwtf", inputs=kind.inputs, config=config.model_dump(mode="json"))
    paths, open_clips = files(tmp_path, {"a.mp4": Stream([clip(True)])})
    [result] = scan(publish_run(pwtf, []), paths, open_clips, out=tmp_path)
    assert 'alt="Proposed parts"' in (tmp_path / result.page).read_text()
