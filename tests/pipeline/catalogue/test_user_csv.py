import random
import unicodedata
from collections import defaultdict

import pytest

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.catalogue.listing import list_dataset

CLEAN = """path,label,split,method,original
real/a.mp4,real,train,,
fake/b é.mp4,fake,train,Swap,real/a.mp4
real/c.mp4,real,val,,
fake/d.mp4,fake,test,Swap,
"""


@pytest.fixture
def read(tmp_path):
    def read(text, videos=("real/a.mp4", "fake/b é.mp4", "real/c.mp4", "fake/d.mp4"), name="mine.csv"):
        for video in videos:
            (tmp_path / video).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / video).touch()
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return list_dataset(str(tmp_path / name))

    return read


def test_a_clean_file(read, tmp_path):
    listing = read(CLEAN)
    assert (listing.name, listing.root, listing.source) == ("mine", tmp_path, str(tmp_path / "mine.csv"))
    assert [(e.path, e.label, e.split, e.method, e.original) for e in listing.entries] == [
        ("real/a.mp4", "real", "train", None, None),
        ("fake/b é.mp4", "fake", "train", "Swap", "real/a.mp4"),
        ("real/c.mp4", "real", "val", None, None),
        ("fake/d.mp4", "fake", "test", "Swap", None),
    ]
    assert listing.entries[0].group == listing.entries[1].group != listing.entries[2].group
    assert (listing.official_split, listing.protocol, listing.notes) == (True, {"Swap": 1}, [])


def under(header, real, fake):
    return CLEAN.replace("label", header).replace(",real,", f",{real},").replace(",fake,", f",{fake},")


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "case and spaces": under(" Label ", "REAL\xa0", " Fake").replace(",val,", ", Validation ,"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "title": "Our videos, 2026;;\nFile;list.xlsx\n\n" + CLEAN.replace(",", ";"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "backslashes": CLEAN.replace("real/", ".\\Real\\").replace("fake/", "fake\\"),
    "drive": CLEAN.replace("real/", "C:\\My data\\real\\").replace("fake/", "C:\\My data\\fake\\"),
    "filename": CLEAN.replace("path", "File Name"),
    "video": CLEAN.replace("path", "video"),
    "is_fake": under("is_fake", 0, 1),
    "is_real": under("Is Real", "TRUE", "0.0"),
    "numpy": under("is_fake", "0.000e+00", "1.000e+00"),
    "index column": "\n".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines())),
    "quotes": "\n".join('"' + line.replace(",", '", "') + '"' for line in CLEAN.splitlines()),
    "NA": CLEAN.replace(",,", ",NA,N/A"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "no suffixes": CLEAN.replace(".mp4", ""),
    "bare original": CLEAN.replace(",real/a.mp4", ",a.mp4"),
    "joined with itself": CLEAN + CLEAN,
    "method's case": CLEAN.replace("test,Swap", "test,swap"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_as_spreadsheets_save_it(read, text):
    assert read(text).entries == read(CLEAN).entries


def test_full_paths_and_paths_outside_the_folder(read, tmp_path):
    assert read(CLEAN.replace("real/", f"{tmp_path}/real/")).entries == read(CLEAN).entries
    (tmp_path / "lists").mkdir()
    listing = read(f"path\n{tmp_path}/real/a.mp4\n../real/a.mp4\n../fake/d.mp4", name="lists/x.csv")
    assert [(entry.path, entry.label, entry.split) for entry in listing.entries] == [
        ("../real/a.mp4", None, None),
        ("../fake/d.mp4", None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (under("label", 0, 1), "row 2 .* is_fake or is_real"),
        (under("label", "true", "false"), "is_fake or is_real"),
        (under("label", "real", "fkae"), "row 3 has the label 'fkae'"),
        ("Title\n\n" + CLEAN + "./real/a.mp4,fake", "real in row 4 and fake in row 8"),
        (CLEAN + "real/a.mp4,real,test", "train in row 2 and test in row 6"),
        ("path,label,is_fake\nreal/a.mp4,real,1", "both real and fake"),
        (CLEAN.replace("val,", "later,"), "row 4 has the split 'later'"),
        (CLEAN.replace("path", "name"), "no column named path"),
        (CLEAN.replace("method", "Label"), "two columns are named label"),
        (CLEAN.replace("Swap", '"Swap', 1), "row 3 .* close its quote"),
        (CLEAN.replace("Swap", "Swap, v2", 1), "row 3 has more cells"),
        (CLEAN.replace("val,,", "val,,#REF!"), "row 4 has #REF!"),
        (CLEAN + ",fake", "row 6 has no path"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("path,label\n", "no rows"),
        ("", "no column named path"),
        ("path\nelsewhere/a.mp4", "None of the videos"),
    ],
)
def test_what_is_unclear_is_refused_with_its_row(read, text, message):
    with pytest.raises(DfpipeError, match=message):
        read(text)


def test_what_is_missing_is_named_and_the_rest_used(read):
    listing = read(
        "path,label,split,set\nreal/a.mp4,,train\nreal/c.mp4,real\nfake/d.mp4,fake,test\nx.mp4,real,test"
    )
    assert [entry.split for entry in listing.entries] == [None, None, "test"]
    assert listing.protocol == {"real": 1, "fake": 1}
    assert all(name in " ".join(listing.notes) for name in ("real/a.mp4", "real/c.mp4", "x.mp4", "used: set"))


def test_footage_of_a_test_video_is_never_trained_on(read):
    listing = read(CLEAN.replace("test,Swap,", "test,Swap,real/a.mp4"))
    assert [entry.split for entry in listing.entries] == [None, None, "val", "test"]
    assert "real/a.mp4" in listing.notes[0]


def test_validation_comes_out_of_training_only(read):
    videos = [f"{number}.mp4" for number in range(60)]
    rows = [f"{video},real,{'test' if number < 10 else 'train'}" for number, video in enumerate(videos)]
    splits = [entry.split for entry in read("\n".join(["path,label,split", *rows]), videos).entries]
    assert set(splits[:10]) == {"test"} and set(splits[10:]) == {"train", "val"}


@pytest.mark.parametrize("seed", range(3))
def test_chains_of_originals_and_groups_never_part(read, seed):
    draw = random.Random(seed)
    videos = [f"v{number}.mp4" for number in range(120)]
    originals = {video: draw.choice([*videos, "gone.mp4"]) for video in draw.sample(videos, 50)}
    groups = {video: f"person {draw.randrange(10)}" for video in draw.sample(videos, 20)}
    rows = [
        f"{v},{'fake' if v in originals else 'real'},{originals.get(v, '')},{groups.get(v, '')}"
        for v in videos
    ]
    header = "path,label,original,group"
    splits = {entry.path: entry.split for entry in read("\n".join([header, *rows]), videos).entries}
    together = defaultdict(set)
    for video, key in [*originals.items(), *groups.items(), *zip(videos, videos, strict=True)]:
        together[key].add(splits[video])
    assert all(len(used) == 1 for used in together.values())
    assert set(splits.values()) == {"train", "val", "test"}
    draw.shuffle(rows)
    assert {entry.path: entry.split for entry in read("\n".join([header, *rows])).entries} == splits


def test_names_pair_where_the_file_does_not_say(read):
    real, fake = read("path,label\n7.mp4,real\n7_fake.mp4,fake", ["7.mp4", "7_fake.mp4"]).entries
    assert (fake.original, fake.group) == ("7.mp4", real.group)


def test_a_csv_named_like_a_known_data_set_stays_apart(read):
    listing = read(CLEAN, name="celebdf.csv")
    assert listing.name == "celebdf-csv" and listing.entries[0].group.startswith("celebdf-csv/")
