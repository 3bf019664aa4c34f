from pathlib import Path
from types import SimpleNamespace

import pytest

from dfpipe.detector.report.names import match_names, read_names
from dfpipe.detector.report.published import comparable
from dfpipe.detector.report.selection import select
from dfpipe.errors import DfpipeError
from dfpipe.records import Entry, Listing


def listing(name="mine", compressions=(None,), splits=("train", "val", "test"), **facts):
    entries = [
        Entry(f"{compression}/{number}.mp4", "real", split, str(number), compression=compression)
        for compression in compressions
        for number, split in enumerate(splits)
    ]
    return Listing(name, Path("/videos"), entries, **{"source": name} | facts)


def trained_on(dataset):
    return [SimpleNamespace(videos=[SimpleNamespace(dataset=dataset)])]


@pytest.mark.parametrize(
    ("typed", "official", "trained", "expected"),
    [
        ("mine", True, "other", ["test"]),
        ("mine", False, "mine", ["test"]),
        ("mine", False, "other", ["train", "val", "test"]),
        ("mine:val", False, "other", ["val"]),
        ("mine:ALL", True, "mine", ["train", "val", "test"]),
    ],
)
def test_which_part_a_split_stands_for(typed, official, trained, expected):
    [selection] = select(typed, listing(official_split=official), trained_on(trained))
    assert (selection.key, [entry.split for entry in selection.entries]) == (typed, expected)


def test_compressions_are_never_pooled():
    both = listing(compressions=["c23", "c40"])
    assert [it.compression for it in select("mine", both, [])] == ["c23"]
    assert [it.compression for it in select("mine", listing(compressions=["c40"]), [])] == ["c40"]
    selections = select("mine", both, [], compressions=["c40", "c23"])
    assert [(it.key, {entry.compression for entry in it.entries}) for it in selections] == [
        ("mine", {"c40"}),
        ("mine@c23", {"c23"}),
    ]
    with pytest.raises(DfpipeError, match="c23, c40"):
        select("mine", both, [], compressions=["raw"])


def test_mistakes_name_their_remedy():
    with pytest.raises(DfpipeError, match="test, val, train, all"):
        select("mine:dev", listing(), [])
    with pytest.raises(DfpipeError, match="mine:all"):
        select("mine", listing(splits=["train"], official_split=True), [])
    with pytest.raises(DfpipeError, match="None of the 1 names"):
        select("mine", listing(), [], names=["nowhere"])


def test_which_published_figures_compare():
    def papers(found, names=None, compression=None, **facts):
        dfdc = listing(
            "dfdc", [compression], ["test"] * found, official_split=True, protocol={"real": 5000}, **facts
        )
        return list(comparable(select("dfdc", dfdc, [], names=names)[0])[0])

    subset = [str(number) for number in range(3215)]
    assert papers(5000) == ["LTTD"]
    assert papers(5000, subset) == ["FTCN", "PwTF"]
    assert papers(4999) == papers(3214, subset) == papers(5000, subset[1:]) == []
    assert papers(5000, compression="c40") == papers(5000, source="/home/dfdc.csv") == []


@pytest.mark.parametrize(
    "text",
    [
        "a\nb c\n",
        "\ufeffA.MP4\r\n\r\n  b c.mp4  \r\na\r\n",
        "# mine\nfake\\a.mp4\n./real/b c.mp4",
        "/data/set/fake/a.mp4\nD:\\set\\real\\b c.mp4",
        "0 fake/a.mp4\n1 real/b c.mp4\n",
        "filename,label\na.mp4,1\nb c.mp4,0\n",
        'My videos;\n;\nLabel; File Name\n1;"a.mp4"\n0; b c.mp4\n',
    ],
)
def test_lists_of_names_as_people_save_them(tmp_path, text):
    entries = [Entry(path, None, None, path) for path in ("fake/a.mp4", "real/b c.mp4", "real/aa.mp4")]
    (tmp_path / "list").write_text(text, newline="")
    assert match_names(read_names(tmp_path / "list"), entries) == (entries[:2], [])


def test_names_that_are_not_found_count_as_listed():
    [selection] = select("mine", listing(), [], names=["1", "nowhere"])
    assert (len(selection.entries), sum(selection.listed.values())) == (1, 2)


@pytest.mark.parametrize(("data", "cause"), [("a".encode("utf-16"), "UTF-8"), (b"\n", "no names")])
def test_lists_that_cannot_be_used(tmp_path, data, cause):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(DfpipeError, match=cause):
        read_names(tmp_path / "list")
