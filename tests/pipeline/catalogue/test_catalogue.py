"""The known data sets, each on a generated tree, and on the real samples where there are any."""

import json
import os
import shutil
import unicodedata
from collections import Counter, defaultdict

import pytest

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.catalogue.listing import list_dataset
from dfpipe.pipeline.catalogue.manifest import canonical_name, manifests

METHODS = ["Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures"]
PAIRS = {"000_003": "test", "004_982": "val", "001_870": "train"}


@pytest.fixture(autouse=True)
def no_default_root(monkeypatch, tmp_path_factory):
    monkeypatch.delenv("DFPIPE_DATA", raising=False)
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture
def data(tmp_path):
    """A root with a neutral name: a test's own would contain a data set's."""
    return tmp_path / "store"


def touch(root, *paths, text=""):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def by_path(listing):
    entries = {entry.path: entry for entry in listing.entries}
    assert len(entries) == len(listing.entries)
    assert all((listing.root / path).is_file() for path in entries)
    splits = defaultdict(set)
    for entry in listing.entries:
        splits[entry.group].add(entry.split)
        if entry.original in entries:
            original = entries[entry.original]
            assert (original.label, original.group) == ("real", entry.group)
            assert original.compression == entry.compression
    assert all(len(used - {None}) <= 1 for used in splits.values())
    return entries


def said(listing):
    return " ".join(listing.notes)


def forensics(root, compressions=("raw", "c23", "c40"), youtube="youtube/"):
    for pair in PAIRS:
        for c in compressions:
            touch(root, f"original_sequences/{youtube}{c}/videos/{pair[:3]}.mp4")
            for method in [*METHODS, "FaceShifter"]:
                touch(root, *(f"manipulated_sequences/{method}/{x}/videos/{pair}.mp4" for x in (c, "masks")))
    return touch(
        root,
        "original_sequences/actors/c23/videos/01__kitchen_pan.mp4",
        "manipulated_sequences/DeepFakeDetection/c23/videos/01_02__kitchen_pan__YVGY8LOK.mp4",
        "manipulated_sequences/DeepFakeDetection/masks/videos/01_02__kitchen_pan__YVGY8LOK.mp4",
    )


@pytest.mark.parametrize("youtube", ["youtube/", ""])
def test_forensics_has_four_methods_in_every_compression_and_no_masks(data, youtube):
    root = forensics(data / "a" / "any name", youtube=youtube)
    listing = list_dataset("FF++", root=data)
    entries = by_path(listing)
    assert (listing.name, listing.root, listing.source, listing.notes) == ("ff++", root, "ff++", [])
    assert Counter(entry.method for entry in entries.values()) == dict.fromkeys([None, *METHODS], 9)
    assert listing.official_split and listing.test_max_clips == 4
    assert listing.protocol == dict.fromkeys(["real", *METHODS], 140)
    for pair, split in PAIRS.items():
        fake = entries[f"manipulated_sequences/FaceSwap/c40/videos/{pair}.mp4"]
        assert (fake.label, fake.split, fake.compression) == ("fake", split, "c40")
        assert fake.group == f"ff++/{pair[:3]}"
        assert fake.original == f"original_sequences/{youtube}c40/videos/{pair[:3]}.mp4"


def test_the_official_split_is_720_140_140(data):
    touch(data, *(f"original_sequences/youtube/c23/videos/{number:03}.mp4" for number in range(1000)))
    listing = list_dataset("ff++", root=data)
    assert Counter(entry.split for entry in listing.entries) == {"train": 720, "val": 140, "test": 140}
    assert "Deepfakes" in said(listing)


def test_a_stray_name_gets_no_split(data):
    stray = "original_sequences/youtube/c23/videos/000 (1).mp4"
    listing = list_dataset("ff++", root=touch(forensics(data), stray))
    assert by_path(listing)[stray].split is None
    assert stray in said(listing)


def test_faceshifter_and_dfd_come_from_the_same_tree(data):
    forensics(data, ["c23"])
    shifter = by_path(list_dataset("FaceShifter", root=data))
    assert {(e.method, e.group) for e in shifter.values() if e.split == "test"} == {
        (None, "ff++/000"),
        ("FaceShifter", "ff++/000"),
    }
    assert len(shifter) == 6
    real, fake = by_path(list_dataset("DeepFakeDetection", root=data)).values()
    assert (real.label, fake.label, fake.original) == ("real", "fake", real.path)
    assert real.split == fake.split == "test"


@pytest.mark.parametrize("original", ["original", "Original"])
def test_kaggles_flat_forensics_is_c23(data, original):
    root = data / "archive" / "FaceForensics++_C23"
    touch(root, f"{original}/000.mp4", *(f"{method}/000_003.mp4" for method in [*METHODS, "FaceShifter"]))
    touch(root, "DeepFakeDetection/01_02__kitchen_pan__YVGY8LOK.mp4")
    for name, count in [("ff++", 5), ("faceshifter", 2)]:
        entries = by_path(list_dataset(name, root=data)).values()
        assert len(entries) == count
        assert {(entry.compression, entry.split) for entry in entries} == {("c23", "test")}
        assert {entry.original for entry in entries} == {None, f"{original}/000.mp4"}
    dfd = list_dataset("dfd", root=data)
    assert [entry.label for entry in dfd.entries] == ["fake"] and "real" in said(dfd)


def test_kaggles_dfd(data):
    real = "DFD_original sequences/01__kitchen_pan.mp4"
    fake = "DFD_manipulated_sequences/DFD_manipulated_sequences/01_02__kitchen_pan__YVGY8LOK.mp4"
    touch(data / "archive", real, fake)
    entries = by_path(list_dataset("dfd", root=data))
    assert entries[fake].original == real and len(entries) == 2


def test_deeperforensics_takes_its_reals_from_forensics(data):
    root = data / "DeeperForensics-1.0"
    touch(root, "source_videos/M101/000_M101.mp4", "manipulated_videos/end_to_end_level_1/000_M101.mp4")
    touch(root, *(f"manipulated_videos/end_to_end/{pair[:3]}_M101.mp4" for pair in PAIRS))
    assert "ff++ c23" in said(list_dataset("deeperforensics", root=data))
    forensics(data / "ffpp")
    for given in (data, root):
        entries = by_path(list_dataset("DeeperForensics-1.0", root=given))
        real = "../ffpp/original_sequences/youtube/c23/videos/000.mp4"
        fake = "manipulated_videos/end_to_end/000_M101.mp4"
        assert {path for path, entry in entries.items() if entry.split == "test"} == {real, fake}
        assert (entries[fake].original, entries[fake].group, len(entries)) == (real, "ff++/000", 7)
        assert entries["manipulated_videos/end_to_end_level_1/000_M101.mp4"].split is None


CELEB_LIST = """1 YouTube-real/00170.mp4
1 Celeb-real/id1_0000.mp4
0 Celeb-synthesis/id0_id16_0000.mp4
0 Celeb-synthesis/id2_id3_0000.mp4
"""


def celeb(root, youtube="YouTube-real", level="", listed=CELEB_LIST):
    touch(root, f"{youtube}/{level}00170.mp4", *(f"Celeb-real/{level}id{n}_0000.mp4" for n in range(40)))
    touch(root, *(f"Celeb-synthesis/{level}{name}_0000.mp4" for name in ("id0_id16", "id0_id2", "id1_id2")))
    return touch(root, "List_of_testing_videos.txt", text=listed) if listed else root


@pytest.mark.parametrize(
    "copy",
    [
        {},
        {"youtube": "Youtube-real", "level": "videos/"},
        {"listed": "\ufeff" + CELEB_LIST.replace("/", "\\").replace(" ", "\t").replace("\n", " \r\n\r\n")},
    ],
)
def test_celebdf_tests_on_its_list_and_trains_on_none_of_its_footage(data, copy):
    listing = list_dataset("celebdf", root=celeb(data, **copy))
    entries = {path.rpartition("/")[2][:-4]: entry for path, entry in by_path(listing).items()}
    tested = {name: entry.label for name, entry in entries.items() if entry.split == "test"}
    assert tested == {"00170": "real", "id1_0000": "real", "id0_id16_0000": "fake"}
    assert listing.protocol == {"real": 2, "fake": 2}
    held_out = {name for name, entry in entries.items() if entry.split is None}
    assert held_out == {"id0_0000", "id0_id2_0000", "id1_id2_0000", "id2_0000"}
    assert {entry.split for entry in entries.values()} == {"train", "val", "test", None}
    assert entries["id0_id16_0000"].original == entries["id0_0000"].path


def test_celebdf_without_its_list_has_no_split(data):
    listing = list_dataset("celebdf", root=celeb(data, listed=None))
    assert {entry.split for entry in listing.entries} == {None} and listing.protocol == {}
    assert "List_of_testing_videos.txt" in said(listing)


def test_celebdf_editions(data):
    celeb(data / "Celeb-DF")
    celeb(data / "Celeb-DF-v2" / "Celeb-DF-v2")
    fakes = [f"Celeb-synthesis/{way}/id0_id1_0000.mp4" for way in ("FaceSwap/SimSwap", "FaceReenact/DaGAN")]
    touch(celeb(data / "Celeb-DF++", listed=f"0 {fakes[0]}\n1 Celeb-real/id5_0000.mp4"), *fakes)
    for name, folder, stored_as in [
        ("celebdf", "Celeb-DF-v2", "celebdf"),
        ("Celeb-DF", "Celeb-DF-v2", "celebdf"),
        ("celeb-df-v1", "Celeb-DF", "celebdf-v1"),
        ("Celeb-DF++", "Celeb-DF++", "celebdf++"),
    ]:
        listing = list_dataset(name, root=data)
        assert (listing.name, listing.root.name) == (stored_as, folder)
    entries = by_path(listing)
    assert [(entries[path].method, entries[path].split) for path in fakes] == [
        ("SimSwap", "test"),
        ("DaGAN", None),
    ]
    assert listing.protocol == {"real": 1, "SimSwap": 1}
    assert "Celeb-DF++" in said(list_dataset("celebdf", root=data))
    with pytest.raises(DfpipeError, match="No celeb-df-v1 videos"):
        list_dataset("celeb-df-v1", root=data / "Celeb-DF-v2")


def dfdc_part(folder, tag, count=20):
    table = {f"{tag}r{n}.mp4": {"label": "REAL", "split": "train", "original": None} for n in range(count)}
    for n in range(count):
        table[f"{tag}f{n}.mp4"] = {"label": "FAKE", "split": "train", "original": f"{tag}r{n}.mp4"}
    touch(folder, *table)
    touch(folder, "metadata.json", text=json.dumps(table | {f"{tag}gone.mp4": {"label": "REAL"}}))


def dfdc_scored(folder, tag):
    touch(folder, f"{tag}0.mp4", f"{tag}1.mp4")
    touch(folder, "labels.csv", text=f"filename,label\n{tag}0.mp4,0\n{tag}1.mp4,1\n")


@pytest.mark.parametrize(
    "part",
    [
        "dfdc_train_part_0",
        "dfdc_train_part_00/dfdc_train_part_0",
        "train/dfdc_train_part_0",
        "train_sample_videos",
    ],
)
def test_dfdc_training_parts_lend_a_validation_split(data, part):
    dfdc_part(data / "download" / part, "a")
    touch(data / "download" / part, "unlisted.mp4")
    for root in (data, data / "download" / part):
        listing = list_dataset("DFDC", root=root)
        entries = {path.rpartition("/")[2]: entry for path, entry in by_path(listing).items()}
        assert Counter(entry.label for entry in entries.values()) == {"real": 20, "fake": 20, None: 1}
        assert {entry.split for entry in entries.values() if entry.label} == {"train", "val"}
        assert entries["af3.mp4"].original == entries["ar3.mp4"].path
        assert entries["unlisted.mp4"].split is None
        assert "agone.mp4" in said(listing) and "unlisted.mp4" in said(listing)


@pytest.mark.parametrize("prefix", ["dfdc/", "dfdc_"])
def test_in_dfdcs_test_and_validation_sets_one_means_fake(data, prefix):
    dfdc_scored(data / f"{prefix}test", "t")
    dfdc_scored(data / f"{prefix}validation", "v")
    entries = by_path(list_dataset("dfdc", root=data))
    assert {path[-6:-4]: (entry.label, entry.split) for path, entry in entries.items()} == {
        "t0": ("real", "test"),
        "t1": ("fake", "test"),
        "v0": ("real", "val"),
        "v1": ("fake", "val"),
    }


def test_a_dfdc_part_with_no_readable_labels_is_named_and_the_rest_used(data):
    for number in range(3):
        dfdc_part(data / f"dfdc_train_part_{number}", str(number), count=2)
    dfdc_scored(data / "validation", "v")
    touch(data, "dfdc_train_part_1/metadata.json", text='{"cut')
    (data / "dfdc_train_part_2/metadata.json").unlink()
    touch(data, "test_videos/x.mp4")
    listing = list_dataset("dfdc", root=data)
    assert Counter(entry.split for entry in listing.entries) == {"train": 4, "val": 2, None: 9}
    assert "dfdc_train_part_1/metadata.json is not valid JSON" in said(listing)


def test_dfdc_labels_in_a_folder_of_no_known_part_get_no_split(data):
    dfdc_scored(data, "x")
    listing = list_dataset("dfdc", root=data)
    assert [(entry.label, entry.split) for entry in listing.entries] == [("real", None), ("fake", None)]
    assert "folder named" in said(listing)


def test_the_papers_dfdc_subset_is_its_list(data):
    dfdc_scored(data / "dfdc/test", "t")
    touch(data, "dfdc/test/dfdc_all_vids.txt", text="t1\n")
    assert [entry.split for entry in list_dataset("dfdc-3215", root=data).entries] == [None, "test"]
    assert [entry.split for entry in list_dataset("dfdc", root=data).entries] == ["test", "test"]


def test_dfdcs_real_label_files(shared, data):
    folder = shutil.copytree(
        shared / "videos/dfdc-test-labels", data / "dfdc/test", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    touch(folder, *json.loads((folder / "metadata.json").read_text()))
    for name, size in [("dfdc-3215", 3215), ("dfdc", 5000)]:
        listing = list_dataset(name, root=data)
        assert Counter(entry.label for entry in listing.entries if entry.split == "test") == listing.protocol
        assert sum(listing.protocol.values()) == size
    (folder / "labels.csv").unlink()
    assert list_dataset("dfdc", root=data).entries == listing.entries


def kodf(root, person):
    touch(root, f"original_videos/{person}/{person}_001.mp4")
    touch(root, f"synthesized_videos/fsgan/20201008/{person}/{person}_175261_1_0010.mp4")


def test_kodf_tests_on_its_validation_part(data):
    kodf(data / "KoDF/1.Training", "100001")
    kodf(data / "KoDF/2.Validation", "100002")
    listing = list_dataset("KoDF", root=data)
    assert len(by_path(listing)) == 4 and listing.official_split
    tested = {(entry.label, entry.method, entry.group) for entry in listing.entries if entry.split == "test"}
    assert tested == {("real", None, "kodf/100002"), ("fake", "fsgan", "kodf/100002")}
    assert {e.split for e in list_dataset("kodf", root=data / "KoDF/2.Validation").entries} == {"test"}


def test_kodf_without_parts_has_no_official_split(data):
    kodf(data / "any", "100001")
    listing = list_dataset("kodf", root=data)
    assert len(by_path(listing)) == 2 and not listing.official_split and "60/20/20" in said(listing)


def test_uadfv_is_not_any_folder_with_real_and_fake(data):
    touch(data, "mine/real/0000.mp4", "mine/fake/0000_fake.mp4")
    with pytest.raises(DfpipeError, match="No uadfv videos"):
        list_dataset("uadfv", root=data)
    touch(data, "UADFV/real/0001.mp4", "UADFV/fake/0001_fake.mp4")
    listing = list_dataset("uadfv", root=data)
    assert by_path(listing)["fake/0001_fake.mp4"].original == "real/0001.mp4"
    assert not listing.official_split and listing.protocol == {}


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("ff++", {("real", "c23"): 11, ("real", "c40"): 10, ("fake", "c23"): 39, ("fake", "c40"): 40}),
        ("faceshifter", {("real", "c23"): 11, ("real", "c40"): 10, ("fake", "c23"): 9}),
        ("dfd", {("real", "c23"): 1, ("real", "c40"): 10, ("fake", "c23"): 6}),
        ("uadfv", {("real", None): 45, ("fake", None): 45}),
        ("dfdc", {("real", None): 12, ("fake", None): 12}),
        ("celebdf", {("real", None): 6, ("fake", None): 5}),
    ],
)
def test_the_real_samples(shared, name, counts):
    listing = list_dataset(name, root=shared / "videos")
    assert Counter((entry.label, entry.compression) for entry in by_path(listing).values()) == counts
    if name == "celebdf":
        assert listing.protocol == {"real": 178, "fake": 340}
        assert sum(entry.split == "test" for entry in listing.entries) == 4


def test_spellings():
    spellings = {"FaceForensics++": "ff++", " ffpp": "ff++", "Celeb-DF": "celebdf", "celeb_df_v2": "celebdf"}
    assert {text: canonical_name(text) for text in spellings} == spellings
    assert all(canonical_name(name) == name for name in sorted(manifests()))
    assert [canonical_name(text) for text in ("./uadfv", "uadfv/", "dfdc.csv", "mine", "")] == [None] * 5
    assert all(canonical_name(alias) == name for name, m in manifests().items() for alias in m.aliases)
    with pytest.raises(DfpipeError, match="did you mean celebdf"):
        list_dataset("celebfd")
    with pytest.raises(DfpipeError, match=r"known ones are .*uadfv"):
        list_dataset("xyz")


def test_the_root_defaults_to_the_variable_and_then_to_data(data, monkeypatch):
    forensics(data / "data", ["c23"])
    monkeypatch.chdir(data)
    assert list_dataset("ff++").root == data / "data"
    monkeypatch.setenv("DFPIPE_DATA", str(forensics(data / "other", ["c23"])))
    assert list_dataset("ff++").root == data / "other"


@pytest.mark.parametrize("name", sorted(manifests()))
def test_a_wrong_root_gets_the_remedy(data, name):
    touch(data, "holiday.mp4", "test/holiday.mp4", "real/holiday.mp4", "original/holiday.mp4")
    for root in (data, data / "absent", data / "holiday.mp4", None):
        with pytest.raises(DfpipeError, match="give --root or set DFPIPE_DATA"):
            list_dataset(name, root=root)


def test_the_search_leaves_a_large_unrelated_tree_alone(data, monkeypatch):
    for number in range(300):
        (data / "imagenet" / str(number) / "images").mkdir(parents=True)
    forensics(data / "sets" / "faces" / "ff", ["c23"])
    read = []
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: read.append(folder) or scandir(folder))
    assert len(list_dataset("ff++", root=data).entries) == 15
    assert len(read) < 40


def test_celebdf_editions_by_the_folders_that_they_unpack_as(data):
    for folder in ("Celeb-DF", "Celeb-DF-v3"):
        celeb(data / folder)
    found = {
        name: list_dataset(name, root=data).root.name for name in ("celeb-df-v1", "celeb-df++", "celebdf")
    }
    assert found == {"celeb-df-v1": "Celeb-DF", "celeb-df++": "Celeb-DF-v3", "celebdf": "Celeb-DF"}
    with pytest.raises(DfpipeError, match="No celeb-df-v2 videos"):
        list_dataset("celeb-df-v2", root=data)
    celeb(data / "Celeb-DF", listed="".join(f"1 Celeb-real/id{n}_0000.mp4\n" for n in range(518)))
    assert list_dataset("celeb-df-v2", root=data).name == "celebdf"


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_kodf_as_ai_hub_hands_it_out(data, form):
    for part, word, person in [("1.Training", "train", "0a1b"), ("2.Validation", "validate", "9f8e")]:
        top = f"딥페이크 변조 영상/{part}/원천데이터/{word}"
        paths = [
            f"{top}_원본/원본12/{person}/{person}_001.mp4",
            f"{top}_변조/fsgan3/{person}/{person}_77_1_0010.mp4",
        ]
        touch(data, *(unicodedata.normalize(form, path) for path in paths))
    entries = list_dataset("kodf", root=data).entries
    tested = {(entry.label, entry.method, entry.group) for entry in entries if entry.split == "test"}
    assert len(entries) == 4 and tested == {("real", None, "kodf/9f8e"), ("fake", "fsgan", "kodf/9f8e")}
