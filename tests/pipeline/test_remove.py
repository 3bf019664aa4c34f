"""`dfpipe remove`: what it frees, what it spares, and that a kill or another command does no harm."""

import re
import shutil
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner
from videos import encode, swaying

import dfpipe
from dfpipe import remove
from dfpipe.cli import main
from dfpipe.pipeline.store import claims, index
from dfpipe.pipeline.store.staging import Staging, open_staging

STORE = Path("store.zarr")


def extract(dataset, **options):
    return dfpipe.extract(dataset, workers=0, faces="cascade", **options)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """`both` has the videos a and b, clean and blurred, and `one` has only b."""
    folder = tmp_path_factory.mktemp("remove")
    for person, name in enumerate("ab"):
        encode(folder / f"both/{name}.mp4", swaying(3, person=person))
    (folder / "one.csv").write_text("path,label\nboth/b.mp4,real\n")
    for dataset, perturb in [("both", ()), ("both", "blur:1"), ("one.csv", ())]:
        extract(folder / dataset, out=folder / STORE, perturb=perturb)
    return folder


@pytest.fixture(autouse=True)
def work(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work"))


def state():
    """The videos, which must be sound, and the number of folders."""
    info = dfpipe.info(verify=True)
    assert info.damaged == []
    return [video.id for video in info.videos], len(list(STORE.glob("videos/*/*/")))


def pixel_bytes():
    return sum(file.stat().st_size for file in STORE.glob("videos/*/*/**/*") if file.is_file())


def test_it_frees_only_what_no_other_data_set_uses_and_says_how_much():
    before = pixel_bytes()
    removal = remove("both", yes=True)
    assert state() == (["one/both/b.mp4"], 1) and list(dfpipe.open_store(STORE).listings()) == ["one"]
    assert (removal.num_videos, removal.num_shared, removal.num_bytes) == (4, 1, before - pixel_bytes())


def test_perturbed_copies_go_alone_and_can_be_made_again():
    extract("both", perturb="reencode:1")
    remove("both", perturb="all", yes=True)
    assert state() == (["both/a.mp4", "both/b.mp4", "one/both/b.mp4"], 2)
    assert extract("both").num_missing == 0
    assert len(extract("both", perturb="blur:1").videos) == 2 and state()[1] == 4


@pytest.mark.parametrize(
    ("flags", "answer", "said", "folders"),
    [
        ([], "n\n", "Nothing was removed.", 4),
        ([], "", "add --yes", 4),
        ([], "y\n", "Removed 4 videos of both", 1),
        (["--yes", "--perturb=blur:1"], "", "Removed 2 videos of both under blur:1", 2),
    ],
)
def test_the_command_says_how_much_and_asks_first(flags, answer, said, folders):
    result = CliRunner().invoke(main, ["remove", "--dataset=both", *flags], answer, catch_exceptions=False)
    assert bool(re.search(r"Removing 4 videos of both .* frees [\d.]+ kB", result.stderr)) == (not flags)
    assert said in result.output and result.exit_code == (not (flags or answer))
    assert state()[1] == folders


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"dataset": "none"}, "choose from both, one"),
        ({"dataset": "both", "perturb": "noise:1"}, "from blur:1"),
    ],
)
def test_a_wrong_name_gets_the_right_ones(options, remedy):
    with pytest.raises(dfpipe.DfpipeError, match=remedy):
        remove(**options, yes=True)


@pytest.mark.parametrize("perturb", [(), "blur:1"])
@pytest.mark.parametrize("steps", range(3))
def test_a_kill_leaves_a_sound_store_and_the_same_command_finishes(monkeypatch, perturb, steps):
    original, left = Staging.remove, iter(range(steps))

    def die_midway(stage, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        original(stage, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Staging, "remove", die_midway)
        remove("both", perturb=perturb, yes=True)
    videos, _ = state()
    remove("both", perturb=perturb, yes=True)
    assert state() == (videos, 2 if perturb else 1)


def test_it_spares_what_a_running_extract_has_taken_but_not_yet_recorded(monkeypatch):
    append, pending = index.append, [True]

    def remove_first(stage, rows):
        if pending and pending.pop():
            remove("both", yes=True)
            with pytest.raises(dfpipe.DfpipeError, match="Another command is extracting"):
                remove("new", yes=True)
        return append(stage, rows)

    Path("new.csv").write_text("path,label\nboth/a.mp4,real\n")
    monkeypatch.setattr(index, "append", remove_first)
    extract("new.csv")
    assert state() == (["new/both/a.mp4", "one/both/b.mp4"], 2)


def test_an_extract_waits_for_pixels_that_are_being_removed():
    with open_staging(STORE) as remover, open_staging(STORE) as extractor:
        waiter = threading.Thread(target=claims.claim, args=(extractor, "going"))
        with claims.removing(remover, ["going"]):
            claims.claim(extractor, "staying")
            waiter.start()
            waiter.join(0.3)
            assert waiter.is_alive()
        waiter.join(5)
        assert not waiter.is_alive()


def test_a_merge_by_a_slower_command_brings_no_video_back():
    rows = index.read(STORE)
    remove("both", yes=True)
    with open_staging(STORE) as stage:
        index.append(stage, rows)
    assert state() == (["one/both/b.mp4"], 1)
