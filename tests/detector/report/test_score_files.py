"""Another tool's scores, as people and spreadsheets save them."""

from pathlib import Path

import pytest

from dfpipe.detector.report.score_files import read_score_files
from dfpipe.detector.report.selection import select
from dfpipe.errors import DfpipeError
from dfpipe.records import Entry, Listing

TESTS = ["real/a.mp4", "fake/swap/c23/b é.mp4", "fake/swap/c23/x.mp4", "fake/puppet/c23/x.mp4"]


@pytest.fixture
def read(tmp_path):
    entries = [Entry(path, path[:4], "test", path) for path in TESTS] + [
        Entry("old/a.mp4", "real", "train", "")
    ]
    test_sets = select("mine", Listing("mine", Path("/data/mine"), entries, "mine", official_split=True), [])

    def read(text):
        (tmp_path / "theirs.csv").write_text(text, newline="")
        [file] = read_score_files([tmp_path / "theirs.csv"], test_sets, [])
        return [file.scores.get(f"/data/mine/{path}") for path in TESTS]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,score\nreal/a.mp4,0.25\nfake/swap/c23/b é.mp4,0.5\nold/a.mp4,0.9\n",
        "\ufeffMy scores;\r\n;\r\nFile Name;Score\r\na;0,25\r\nB E\u0301.MP4;0,5\r\nMean;0,375\r\n",
        'video,label,prob,pred\na.mp4,0,"0,25",0\nb é.mp4,1,"5,0E-01",1\n',
        "a.mp4\t25%\nb é.mp4\t50 %\n",
        "a;0,25\nb é;0,5\n",
        ",score\n/scratch/real/a.mp4,.25\nD:\\mine\\fake\\swap\\c23\\b é.mp4,.5\n",
        "filename,label\na.mp4,0.25\nb é.mp4,0.5\n",
        "name,label,Xception\na,real,0.25\nswap/b é,fake,0.5\na,real,0.25\nswap/x,fake,NaN\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text) == [0.25, 0.5, None, None]


def test_a_folder_tells_fakes_of_one_name_apart_and_logits_are_scores_too(read):
    assert read("path;logit\nswap/x;\N{MINUS SIGN}1,250\npuppet/c23/x.mp4;12,5\n") == [
        None,
        None,
        -1.25,
        12.5,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,score\nx,0.5\n", r"row 2: x may be any of .*swap.*puppet"),
        ("path,score\na,0.5\nreal/a.mp4,0.6\n", "rows 2 and 3 give .* different scores"),
        ("path,score\na,0,5\n", "row 2 has more cells.*decimal comma"),
        ("path;score\na;1,250\nb é;980\n", "row 2 has '1,250'.*thousands"),
        ("path;score\na;1.250\nb é;0,5\n", "row 2 has '1.250'.*thousands"),
        ("path,score\na,fake\n", "row 2 has 'fake' in place of a number"),
        ("path,score\na,1e999\n", "in place of a number"),
        ('path,score\n"a,0.5\nb é,0.6\n', "close its quote"),
        ("path,p_real\na,0.5\n", "which of its columns"),
        ("path,first,second\na,0.5,0.6\n", r"\(path, first, second\)"),
        ("filename,label\na,0\nb é,1\n", "labels, not scores"),
        ("path,score\nold/a.mp4,0.5\nother.mp4,0.5\n", "none of the test videos"),
        ("path,score\n", "no scores"),
    ],
)
def test_a_doubtful_table_gets_a_message_that_names_the_cause(read, text, cause):
    with pytest.raises(DfpipeError, match=cause):
        read(text)
