"""The demo, run from a built wheel, and the docs' examples, run on what it leaves."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import dfpipe
from dfpipe.cli import main
from dfpipe.detector.runs import open_run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def build(folder, target):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder], cwd=ROOT, check=True
    )
    return next(folder.glob("dfpipe-*"))


def install(folder, source):
    """Beside files of the user's that bear the names of dfpipe's parts."""
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "installed"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    for name in ("detector", "pipeline", "cli"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    return folder / "installed"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_is_one_typed_package(tmp_path, kind):
    if kind == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    installed = install(tmp_path, f"git+{ROOT.as_uri()}" if kind == "git" else build(tmp_path, kind))
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"dfpipe", "bin"}
    assert (installed / "dfpipe/py.typed").exists()
    script = (
        "import dfpipe.detector.runs, dfpipe.pipeline.catalogue.manifest as m;"
        "assert 'installed' in str(m.MANIFESTS) and 'ff++' in m.manifests()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={"PYTHONPATH": installed}, check=True)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    install(folder, build(folder, "wheel"))
    script = "import dfpipe.cli as cli; assert 'installed' in cli.__file__; cli.main(['demo'])"
    environment = os.environ | {"PYTHONPATH": str(folder / "installed"), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return folder / "dfpipe-demo", result


def test_the_demo_tells_unseen_synthetic_videos_apart(demo):
    folder, result = demo
    assert result.stdout.rstrip().endswith("report.html") and "synthetic" in result.stderr
    metrics = json.loads((folder / "report/metrics.json").read_text())["synthetic"]
    assert metrics["auc"] > 0.9 and metrics["videos"] == metrics["listed"] >= 10
    with (folder / "report/scores.csv").open(encoding="utf-8-sig") as file:
        tested = {row["group"] for row in csv.DictReader(file)}
    assert tested.isdisjoint(video.group for video in open_run(folder / "run").videos)


def test_the_clip_dataset_keeps_the_splits_apart(demo):
    store = dfpipe.open_store(demo[0] / "store.zarr")
    parts = [
        dfpipe.ClipDataset(store, dataset="synthetic", split=split) for split in ("train", "val", "test")
    ]
    assert sorted(video.id for part in parts for video in part.videos) == [
        video.id for video in store.videos()
    ]
    video, item = parts[2].videos[0], parts[2][0]
    assert (item["video"], item["label"]) == (video.id, video.label == "fake")
    assert torch.equal(item["frames"], torch.from_numpy(store.clips(video)[0].frames))
    stills = dfpipe.ClipDataset(store, dataset="synthetic", split="all", arrays=["stills"])
    expected = [(video, still) for video in store.videos() for still in store.main_stills(video)]
    assert len(stills) == len(expected) > len(store.videos())
    (video, still), item = expected[-1], stills[-1]
    assert (item["video"], item["group"], item["start_frame"]) == (video.id, video.group, still.frame)
    assert torch.equal(item["stills"], torch.from_numpy(still.image)) and "frames" not in item
    both = dfpipe.ClipDataset(store, dataset="synthetic", split="val", arrays=["spectrum", "stills"])
    batch = next(iter(torch.utils.data.DataLoader(both, batch_size=2)))
    assert batch["start_frame"].tolist() == [clip.start_frame for clip in store.clips(both.videos[0])]
    assert batch["stills"].shape == (2, 256, 256, 3) and not torch.equal(*batch["stills"])
    with pytest.raises(dfpipe.DfpipeError, match="choose from synthetic"):
        dfpipe.ClipDataset(store, dataset="other", split="test")


def test_the_examples_run(demo, tmp_path, monkeypatch):
    """Those of the pages on commands and the store. Other pages' need real downloads, and are only parsed."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo[0] / "store.zarr", "store.zarr", copy_function=os.link)
    shutil.copytree(demo[0] / "run", "runs/mine")
    shutil.copytree(demo[0] / "videos", "mine")
    pages = [ROOT / "docs/commands.md", ROOT / "docs/store.md"]
    for line in (line for page in pages for block in blocks(page, "sh") for line in block.splitlines()):
        result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    examples = [block for page in pages for block in blocks(page, "python")]
    assert len(examples) == 3
    subprocess.run([sys.executable, "-c", "\n".join(examples)], check=True, capture_output=True)


def test_the_page_on_your_own_model_runs_as_written(demo, monkeypatch):
    page = ROOT / "docs/own-model.md"
    start, *commands = (block.replace("\\\n", " ").splitlines() for block in blocks(page, "sh"))
    model, subclass = blocks(page, "python")
    assert start == ["dfpipe demo", "cd dfpipe-demo"]  # which is what the fixture ran
    assert len(model.splitlines()) <= 20
    monkeypatch.chdir(demo[0])
    Path("my_net.py").write_text(model)
    for line in (line for block in commands for line in block):
        result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    table = Path("paper/table.md").read_text().partition("\n\n")[0]
    assert re.sub(r"\d\.\d{3}", "AUC", table) in re.sub(r"\d\.\d{3}", "AUC", page.read_text())
    assert json.loads(Path("paper/metrics.json").read_text())["synthetic"]["seeds"][0]["auc_mean"] > 0.75

    exec(subclass, {"__name__": "notebook"})
    assert open_run("runs/probe").config["side"] == 4
    assert "loss_penalty" in Path("runs/probe/log.jsonl").read_text()
    assert Path("runs/probe/report/table.md").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_names_and_links_in_the_docs_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(
        r"^dfpipe (.*)$", "\n".join(re.findall(r"```.*?```", text, re.DOTALL)), re.MULTILINE
    ):
        name, *arguments = shlex.split(line, comments=True)
        main.commands[name].make_context(name, arguments)
    assert set(re.findall(r"\bdfpipe\.(\w+)", text)) <= {*dfpipe.__all__, "py", "git"}
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
