"""A user's own split is read however it is spelt, or refused. It is never replaced by a hash in silence."""

import pytest

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.catalogue.listing import list_dataset


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def splits(dataset):
    return {entry.path.rpartition("/")[2][0]: entry.split for entry in list_dataset(dataset).entries}


@pytest.mark.parametrize(
    "names",
    [
        ("train_set", "val_data", "test_set"),
        ("train-videos", "dev", "holdout"),
        ("TrainingData", "Validation Set", "held-out"),
        ("1_train", "2_valid", "videos_test_v2"),
    ],
)
@pytest.mark.parametrize(
    "layout", ["{split}/real/{name}.mp4", "real/{split}/{name}.mp4", "{split}_real/{name}.mp4"]
)
def test_usual_spellings(tmp_path, names, layout):
    paths = [layout.format(split=split, name=name) for split, name in zip(names, "abc", strict=True)]
    (make(tmp_path, *paths) / "mine.csv").write_text("path,label\n" + "".join(f"{it},real\n" for it in paths))
    assert splits(tmp_path) == splits(tmp_path / "mine.csv") == {"a": "train", "b": "val", "c": "test"}


@pytest.mark.parametrize(
    "paths",
    [
        ["train/real/a.mp4", "eval/real/b.mp4"],
        ["my_train_stuff/real/a.mp4", "my_test_stuff/real/b.mp4"],
        ["train/real/test/a.mp4"],
        ["real/train_001.mp4", "real/test_001.mp4"],
    ],
)
def test_a_split_that_cannot_be_read_is_refused(tmp_path, paths):
    with pytest.raises(DfpipeError, match="looks split"):
        list_dataset(make(tmp_path, *paths))


def test_a_hash_is_always_announced(tmp_path):
    listing = list_dataset(make(tmp_path, "real/train_station/a.mp4", "real/beach/b.mp4"))
    assert not listing.official_split and "hash" in " ".join(listing.notes)


def test_one_part_given_alone_and_a_column_of_another_name(tmp_path):
    make(tmp_path, "train/real/a.mp4", *(f"test/real/{name}.mp4" for name in "bcdefg"), "x.mp4", "y.mp4")
    assert set(splits(tmp_path / "test").values()) == {"test"}
    (tmp_path / "mine.csv").write_text("path,label,subset\nx.mp4,real,Dev\ny.mp4,real,holdout\n")
    assert splits(tmp_path / "mine.csv") == {"x": "val", "y": "test"}
