import csv
import io
import json
import os
import re
import shutil
from base64 import b64decode
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from judging import HOSTILE_NAMES, fresh_run, text_in_browser
from markdown_it import MarkdownIt
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score
from stores import make_clip, write_store
from training_data import synthetic_frames

from dfpipe.detector.inference import Detector
from dfpipe.detector.report import published
from dfpipe.detector.report.build import build_report
from dfpipe.detector.report.results import Table
from dfpipe.detector.report.score_files import read_score_files
from dfpipe.detector.report.selection import parse_split, select
from dfpipe.detector.report.table import as_latex, as_markdown
from dfpipe.detector.report.terminal import show_report
from dfpipe.detector.runs import publish_run
from dfpipe.detector.threshold import GenuineVideo, ScoredVersion, load_calibration
from dfpipe.errors import DfpipeError
from dfpipe.fingerprint import Fingerprint
from dfpipe.footage import Footage
from dfpipe.options import ReportOptions
from dfpipe.pipeline.store.reader import Store, open_store
from dfpipe.records import Entry, Settings


def clip(seed, fake, **where):
    return make_clip(synthetic_frames(seed, fake=fake), **where)


def report(runs, store, *splits, shuffled=False, **options):
    selections = [
        it for split in splits for it in select(split, store.listings()[parse_split(split)[0]], runs)
    ]
    files = read_score_files(options.get("scores", ()), selections, [run.name for run in runs])
    return build_report(runs, store, selections, ReportOptions(shuffled=shuffled, **options), files)


def rows(result, name):
    with (result.page.parent / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run(tmp_path_factory):
    return fresh_run(tmp_path_factory)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Four sources, whose "subtle" fakes look real; a crowd with one forged face; two with no face."""
    path = tmp_path_factory.mktemp("report") / "store.zarr"
    videos = []
    for number, name in enumerate([*HOSTILE_NAMES, "plain.mp4"]):
        real, group = clip(100 + number, False), f"celebdf/{number}"
        videos += [
            (Entry(f"real/{name}", "real", "test", group), [real]),
            (Entry(f"gross/{name}", "fake", "test", group, "gross"), [clip(100 + number, True)]),
            (Entry(name, "fake", "test", group, "subtle"), [clip(200 + number, False)]),
        ]
    crowd = [replace(real, track=0), replace(real, track=1), clip(300, True, track=2)]
    videos += [
        (Entry("crowd.mp4", "fake", "test", "celebdf/crowd", "gross"), crowd),
        (Entry("empty.mp4", "real", "test", "celebdf/empty"), []),
        (Entry("void.mp4", "fake", "test", "celebdf/void", "gross"), []),
    ]
    listing = {"name": "celebdf", "official_split": True, "protocol": {"real": 178, "fake": 340}}
    washed = [(entry, [real] if entry.path.endswith("plain.mp4") else []) for entry, _ in videos]
    write_store(path, washed, perturbation="noise:3", **listing)
    return write_store(path, videos, **listing)


@pytest.fixture(scope="module")
def full(tmp_path_factory, store):
    runs = [fresh_run(tmp_path_factory, "first"), fresh_run(tmp_path_factory, "second", seed=1)]
    return report(runs, store, "celebdf", shuffled=True)


def test_figures_agree_with_scikit_learn_on_scores_csv(full):
    split = json.loads((full.page.parent / "metrics.json").read_text())["celebdf"]
    assert split == full.metrics["celebdf"]
    assert split["auc"] == split["runs"]["first"]["auc"]
    for name, figures in split["runs"].items():
        own = [row for row in rows(full, "scores.csv") if row["run"] == name]
        fake = np.array([row["label"] == "fake" for row in own])
        scores, means = (
            np.array([float(row[column]) for row in own]) for column in ("score", "mean_of_clips")
        )
        assert figures["auc"] == pytest.approx(roc_auc_score(fake, scores))
        assert figures["ap"] == pytest.approx(average_precision_score(fake, scores))
        assert figures["auc_mean_of_clips"] == pytest.approx(roc_auc_score(fake, means))
        assert figures["accuracy"] == pytest.approx(np.mean((scores > figures["threshold"]) == fake))
        assert figures["detection_rate"] == pytest.approx(np.mean(scores[fake] > figures["threshold"]))
        assert figures["false_alarm_rate"] == pytest.approx(np.mean(scores[~fake] > figures["threshold"]))
        assert figures["auc_ci"][0] <= figures["auc"] <= figures["auc_ci"][1]
        assert figures["methods"]["gross"]["auc"] == 1 > figures["methods"]["subtle"]["auc"]


def test_one_forged_face_sets_the_score_of_a_crowd(full):
    crowd = next(row for row in rows(full, "scores.csv") if row["path"] == "crowd.mp4")
    assert crowd["num_faces"] == "3"
    assert float(crowd["score"]) > max(full.metrics["celebdf"]["threshold"], float(crowd["mean_of_clips"]))


def test_unscored_videos_are_counted_and_bound_the_auc(full):
    split = full.metrics["celebdf"]
    assert [split[name] for name in ("listed", "found", "videos", "unscored")] == [518, 15, 13, 2]
    assert split["counts"]["real"] == {
        "listed": 178, "found": 5, "scored": 4, "unscored": 1, "reasons": {"no face found": 1}
    }  # fmt: skip
    right_pairs = split["auc"] * 4 * 9
    assert split["auc_bounds"] == pytest.approx([right_pairs / 50, (right_pairs + 14) / 50])
    assert {row["path"] for row in rows(full, "unscored.csv")} == {"empty.mp4", "void.mp4"}


def test_perturbed_and_shuffled_videos_have_figures_of_their_own(full):
    robustness = full.metrics["celebdf"]["robustness"]
    assert (robustness["noise:3"]["auc"], robustness["noise:3"]["videos"]) == (0.5, 3)
    clean = {row["path"]: row["score"] for row in rows(full, "scores.csv") if row["run"] == "first"}
    shuffled = [
        row for row in rows(full, "robustness.csv") if (row["run"], row["condition"]) == ("first", "shuffled")
    ]
    assert len(shuffled) == 13
    assert all(row["score"] != clean[row["path"]] for row in shuffled)


def test_runs_side_by_side(full):
    split = full.metrics["celebdf"]
    first, second = (run["auc"] for run in split["runs"].values())
    [difference], [seeds] = split["differences"], split["seeds"]
    assert difference["auc_difference"] == pytest.approx(second - first)
    assert difference["ci"][0] <= second - first <= difference["ci"][1]
    assert seeds["auc_mean"] == pytest.approx((first + second) / 2)
    assert seeds["auc_std"] == pytest.approx(abs(first - second) / 2**0.5)


def test_equal_runs_differ_by_exactly_nothing_and_other_recipes_are_no_seeds(tmp_path_factory, run, store):
    other = fresh_run(tmp_path_factory)
    other = publish_run(replace(other, seed=5, config=other.config | {"epochs": 99}), other.videos)
    split = report([run, other], store, "celebdf").metrics["celebdf"]
    assert split["differences"][0]["ci"] == [0, 0]
    assert split["seeds"] == []


def test_clips_csv_holds_the_samples_behind_each_score(full):
    clips = [row for row in rows(full, "clips.csv") if row["run"] == "first"]
    assert len(clips) == 15 and {row["kind"] for row in clips} == {"clip"}
    highest = {
        path: max(float(it["score"]) for it in clips if it["path"] == path)
        for path in {it["path"] for it in clips}
    }
    assert highest == {
        it["path"]: float(it["score"]) for it in rows(full, "scores.csv") if it["run"] == "first"
    }
    by_clip = roc_auc_score([it["label"] == "fake" for it in clips], [float(it["score"]) for it in clips])
    split = full.metrics["celebdf"]
    assert split["auc"] != split["auc_by_clip"] == pytest.approx(by_clip) and split["auc_by_frame"] is None


def test_the_worst_misses_play_their_clip_and_link_to_their_file(run, tmp_path):
    def mislabelled(name, label):
        frames = synthetic_frames(1, fake=label == "real")
        frames[:, :40] = 8 * np.arange(32).reshape(32, 1, 1, 1)
        return Entry(name, label, "test", name), [make_clip(frames)]

    store = write_store(
        tmp_path / "s", [mislabelled("a #1.mp4", "real"), mislabelled("gone.mp4", "fake")], name="x"
    )
    (tmp_path / "a #1.mp4").touch()
    page = report([run], store, "x").page.read_text()
    played = [Image.open(io.BytesIO(b64decode(it))) for it in re.findall(r'image/webp;base64,([^"]+)', page)]
    assert [image.n_frames for image in played] == [32, 32]
    assert re.findall(r'href="(file:[^"]+)"', page) == [f"file://{tmp_path}/a%20%231.mp4"]


def test_by_default_only_a_sample_is_shuffled(run, store):
    result = report([run], store, "celebdf", shuffled=None)
    drawn = {
        row["path"]: row["label"] for row in rows(result, "robustness.csv") if row["condition"] == "shuffled"
    }
    assert sorted(drawn.values()) == ["fake", "fake", "real", "real"]
    clean = [row for row in rows(result, "scores.csv") if row["path"] in drawn]
    expected = roc_auc_score([it["label"] == "fake" for it in clean], [float(it["score"]) for it in clean])
    assert result.metrics["celebdf"]["robustness"]["shuffled"]["auc_clean"] == pytest.approx(expected)
    assert "on a sample of 4 videos" in result.page.read_text()


def test_a_file_of_scores_stands_beside_runs_and_changes_none_of_their_figures(
    run, store, full, tmp_path, capsys
):
    ours = {it["path"]: float(it["score"]) for it in rows(full, "scores.csv") if it["run"] == "first"}
    kept = {
        path: score for path, score in ours.items() if "plain" in path or "script" in path or "1+1" in path
    }
    (tmp_path / "a_b&c.csv").write_text(
        "path,score\n" + "".join(f"{path},{100 * it - 7}\n" for path, it in kept.items())
    )
    (tmp_path / "flat.csv").write_text("".join(f"{path},0.5\n" for path in kept))
    result = report([run], store, "celebdf", scores=[tmp_path / "a_b&c.csv", tmp_path / "flat.csv"])
    split = result.metrics["celebdf"]
    theirs = split["runs"]["a_b&c"]
    assert split["auc"] == full.metrics["celebdf"]["auc"] and split["leaks_checked"]
    assert (theirs["lacking"], theirs["leaks_checked"], theirs["threshold"]) == (6, False, None)
    assert theirs["auc_bounds"][1] - theirs["auc_bounds"][0] == pytest.approx(1 - 3 * 6 / 50)
    assert split["differences"][0] == {
        "run": "a_b&c",
        "minus": "run",
        "auc_difference": 0,
        "ci": [0, 0],
        "videos": 9,
    }
    assert sum(row["run"] == "flat" for row in rows(result, "unscored.csv")) == 4
    assert result.table.rows[2] == ["flat *", "0.500 (9 videos)"]
    show_report(result)
    for text in (capsys.readouterr().out, result.page.read_text()):
        assert "not checked for leaks" in text and "lacks 6 of 15 videos" in text
        assert "flat minus run" in text and "flat minus a_b" not in text


def test_the_table_has_a_mean_of_the_tests_and_a_spread_over_seeds(tmp_path_factory, store, capsys):
    runs = [fresh_run(tmp_path_factory, f"net_seed{seed}", seed=seed) for seed in (0, 1)]
    own = open_store(runs[0].store)
    other = [
        (Entry(f"{n}.mp4", ["real", "fake"][n % 2], "test", f"o{n}"), [clip(400 + n, n == 1)])
        for n in range(4)
    ]
    both = write_store(
        shutil.copytree(own.path, tmp_path_factory.mktemp("both") / "s", copy_function=os.link),
        other,
        name="other",
    )
    result = report(runs, both, "made", "other", "made:val")
    aucs = np.array([[it["runs"][run.name]["auc"] for it in result.metrics.values()] for run in runs])
    aucs = np.column_stack([aucs, aucs[:, :2].mean(1)])
    assert len(set(aucs[0])) > 1
    expected = [
        ["Run", "made", "other", "made:val", "Mean"],
        *([run.name, *(f"{auc:.3f}" for auc in row)] for run, row in zip(runs, aucs, strict=True)),
        ["net (2 seeds)", *(f"{it.mean():.3f} ± {it.std(ddof=1):.3f}" for it in aucs.T)],
    ]
    assert markdown_cells(result.page.with_name("table.md").read_text()) == [
        it for row in expected for it in row
    ]
    assert " & ".join(expected[-1]).replace("±", r"$\pm$") in result.page.with_name("table.tex").read_text()
    show_report(result)
    shown = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert all(" ".join(row).split() in shown for row in expected)


def markdown_cells(text):
    html = MarkdownIt("gfm-like", {"linkify": False}).render(text)
    assert set(re.findall(r"<(\w+)", html)) == {"table", "thead", "tbody", "tr", "th", "td", "p"}
    return [unescape(cell) for cell in re.findall(r"<t[hd] .*?>(.*?)</t[hd]>", html)]


def test_names_stay_text_in_markdown_and_latex():
    names = ["a|b", "<b>*x*</b>", "[y](z)", "`c` ~~d~~ &amp;", r"\input{x} 5% #1 $^_--"]
    table = Table("Caption.", ["Run", names[0]], [[name, "1"] for name in names], names)
    assert markdown_cells(as_markdown(table))[2::2] == names
    latex = as_latex(table)
    assert r"\textbackslash{}input\{x\} 5\% \#1 \$\textasciicircum{}\_-{}- & 1 \\" in latex
    assert "    {[}y{]}(z) & 1" in latex and r"\&amp; & 1" in latex


def test_a_report_does_not_take_a_table_of_the_users_for_its_own(run, store, tmp_path):
    (tmp_path / "table.tex").write_text("mine")
    with pytest.raises(DfpipeError, match=r"table\.tex"):
        report([run], store, "celebdf", out=tmp_path)
    assert not (run.path / "scores.sqlite").exists()


def test_papers_are_compared_only_with_a_whole_protocol(full, run, store, monkeypatch, capsys):
    show_report(full)
    assert full.metrics["celebdf"]["published"] is None
    assert "only 15 of the protocol's 518" in capsys.readouterr().out
    assert "as published" not in full.page.read_text()

    monkeypatch.setitem(published._NUM_VIDEOS, "celebdf", 15)
    whole = build_report(
        [run],
        store,
        select("celebdf", replace(store.listings()["celebdf"], protocol={}), [run]),
        ReportOptions(),
    )
    show_report(whole)
    assert "PwTF 0.897" in capsys.readouterr().out
    assert "PwTF, as published" in whole.page.read_text()


def test_file_names_stay_text(full, capsys):
    paths = {row["path"] for row in rows(full, "scores.csv")}
    assert {"'=1+1.mp4", "<script>x.mp4", "[red]\\x1b[2J$\\bad{$.mp4"} <= paths
    [text] = text_in_browser(full.page)
    assert "<script>x.mp4" in text
    assert all(title in text for title in ("ROC curve", "Worst misses", "By forgery method", "Robustness"))


def test_an_interrupted_report_goes_on_and_a_second_needs_no_model(run, store, full, monkeypatch):
    calls, predictions = [], Detector.predict

    def interrupted_once(*arguments):
        calls.append(1)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return predictions(*arguments)

    monkeypatch.setattr(Detector, "predict", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        report([run], store, "celebdf")
    report([run], store, "celebdf")
    assert len(calls) == 13 + 3 + 1
    run.weights_path.unlink()
    assert report([run], store, "celebdf").metrics["celebdf"]["auc"] == full.metrics["celebdf"]["auc"]


def test_kept_scores_are_not_used_for_other_weights(tmp_path_factory, run, store, full):
    report([run], store, "celebdf")
    run.weights_path.write_bytes(fresh_run(tmp_path_factory, seed=1).weights_path.read_bytes())
    again = report([publish_run(run, run.videos)], store, "celebdf")
    expected = [row["score"] for row in rows(full, "scores.csv") if row["run"] == "second"]
    assert [row["score"] for row in rows(again, "scores.csv")] == expected


def test_kept_scores_are_not_used_for_other_people(run, store, full, monkeypatch):
    report([run], store, "celebdf")
    people = Store.people

    def one_person(store, video):
        found = people(store, video)
        return [replace(found[0], tracks=tuple(track for it in found for track in it.tracks))]

    monkeypatch.setattr(Store, "people", one_person)
    crowd = next(
        row for row in rows(report([run], store, "celebdf"), "scores.csv") if row["path"] == "crowd.mp4"
    )
    assert (crowd["num_faces"], crowd["score"]) == ("1", crowd["mean_of_clips"])


def test_training_videos_are_refused_and_validation_videos_are_marked(run):
    result = report([run], open_store(run.store), "made", "made:all", "made:val")
    test, whole, val = result.metrics.values()
    assert (test["videos"], test["refused"], test["auc"]) == (10, 0, 1)
    assert (whole["videos"], whole["refused"], whole["auc_bounds"]) == (10, 22, [1, 1])
    assert (val["videos"], val["is_test"], val["false_alarm_rate"]) == (6, False, 0)
    scores = {f"made/{row['path']}": float(row["score"]) for row in rows(result, "scores.csv")[-6:]}
    assert scores == pytest.approx({it.id: it.score for it in run.videos if it.score is not None})


def test_seen_footage_is_refused_under_any_name(run, store):
    video = {video.path: video for video in store.videos() if not video.perturbation}
    renamed, encoded, calibrated = (video[f"real/{name}"] for name in HOSTILE_NAMES)
    seen = run.videos[0]
    rough = replace(
        seen.fingerprint,
        thumbnail=[level + index % 2 for index, level in enumerate(store.outcome(encoded).thumbnail)],
        motion=[0.9 * change for change in store.clips(encoded)[0].motion],
    )
    others = [
        replace(seen, sha256=renamed.sha256),
        replace(seen, sha256="1", fingerprint=rough),
        replace(seen, sha256="2", group="celebdf/crowd", role="val"),
    ]
    calibration = load_calibration(run)
    genuine = GenuineVideo.of(
        "mine.mp4",
        Footage("x", calibrated.sha256, Fingerprint(None, [])),
        [ScoredVersion(clips=[])],
        source="x",
    )
    calibration.model_copy(update={"earlier_videos": [genuine]}).save(run.path)

    result = report([publish_run(run, others)], store, "celebdf")
    assert {row["group"] for row in rows(result, "scores.csv")} == {"celebdf/3"}
    assert result.metrics["celebdf"]["counts"]["fake"]["reasons"] == {
        "refused: the run was trained on this footage": 4,
        "refused: the run was calibrated on this footage": 2,
        "refused: the run was validated on this footage": 1,
        "no face found": 1,
    }
    assert result.metrics["celebdf"]["auc_ci"] == [0, 1]


def test_imported_weights_refuse_the_splits_that_they_saw_and_have_no_rates(run):
    (run.path / "calibration.json").unlink()
    imported = publish_run(replace(run, seed=None, datasets=(), seen_splits={"made": ("train", "val")}), [])
    split = report([imported], open_store(run.store), "made:all").metrics["made:all"]
    assert (split["videos"], split["refused"], split["auc"], split["accuracy"]) == (10, 22, 1, None)


def test_one_class_or_nothing_scored_gives_a_reason_and_no_auc(run, tmp_path, capsys):
    write_store(tmp_path / "s", [(Entry("a.mp4", "real", "test", "a"), [clip(1, False)])], name="reals")
    write_store(tmp_path / "s", [(Entry("c.mp4", None, None, "c"), [clip(1, False)])], name="unknown")
    store = write_store(tmp_path / "s", [(Entry("b.mp4", "fake", "test", "b"), [])], name="faceless")
    result = report([run], store, "reals", "faceless", "unknown")
    show_report(result)
    assert [split["auc"] for split in result.metrics.values()] == [None] * 3
    assert [split["videos"] for split in result.metrics.values()] == [1, 0, 1]
    assert result.metrics["reals"]["false_alarm_rate"] is not None
    assert "No AUC: only real videos" in capsys.readouterr().out


def test_clips_past_the_protocol_are_not_scored(run, tmp_path):
    clips = [clip(1, False), clip(1, True, start_frame=32)]
    store = write_store(
        tmp_path / "s", [(Entry("a.mp4", "real", "test", "a"), clips)], name="x", test_max_clips=1
    )
    [row] = rows(report([run], store, "x"), "scores.csv")
    assert row["num_clips"] == "1"


def test_a_store_with_other_settings_is_refused_with_both(run, tmp_path):
    videos = [(Entry("a.mp4", "real", "test", "a"), [])]
    store = write_store(tmp_path / "s", videos, name="x", settings=Settings(residual="signed"))
    with pytest.raises(DfpipeError, match=r"wrapped residual.*signed residual"):
        report([run], store, "x")
