"""Stills, pictures, and what else a stream offers beside its clips."""

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from videos import encode, items_of, scene, stills_of, swaying

from dfpipe.pipeline.faces.crops import STILL_TEMPLATE, cut_still, still_transform
from dfpipe.pipeline.faces.people import is_fit
from dfpipe.pipeline.isolated import BackgroundClipStream
from dfpipe.pipeline.video.colour import split_planes
from dfpipe.pipeline.video.frame import Frame, Geometry
from dfpipe.pipeline.workers import WorkerPool
from dfpipe.records import Clip, Settings, Still

PICTURE = scene((0, 96, 72, 60))


def still_error(still, image):
    return np.abs(still.image.astype(int) - cv2.warpAffine(image, still.transform, (256, 256))).mean()


def test_every_16th_frame_gives_a_still_before_its_clip(tmp_path, faces):
    frames = swaying(84)
    items, stream = items_of(encode(tmp_path / "a.mp4", frames), faces=faces)
    order = [item.frame if isinstance(item, Still) else "clip" for item in items]
    assert order == [15, 31, "clip", 47, 63, "clip", 79]
    for still in (item for item in items if isinstance(item, Still)):
        assert still_error(still, frames[still.frame]) < 2.5 < still_error(still, frames[still.frame - 3])
        assert still.seconds == pytest.approx(still.frame / 30, abs=1e-3)
        left, top, right, bottom = still.box
        assert left < 96 < right and top < 72 < bottom
        assert still.face_width == pytest.approx(right - left, abs=0.2)
    [person] = stream.outcome.people
    assert (person.tracks, person.reason, stream.outcome.num_stills) == ((0,), None, 5)
    assert person.spans == [(0, pytest.approx(2.7, abs=0.11))]


@pytest.mark.parametrize("zoom", [1.7, 2.3, 3.3])
def test_a_large_face_is_put_on_the_template_without_aliasing(zoom):
    landmarks = zoom * STILL_TEMPLATE + 40
    transform = still_transform(np.concatenate([np.zeros(4), landmarks.ravel()]))
    np.testing.assert_allclose(cv2.transform(landmarks[None], transform)[0], STILL_TEMPLATE, atol=1e-6)
    image = np.zeros((900, 900, 3), np.uint8)
    image[:, ::2, 0] = 200  # far finer than a still can show
    cv2.circle(image, (round(100 * zoom) + 40, round(150 * zoom) + 40), 20, (0, 255, 0), -1)
    still = cut_still(Frame(0, 0, *split_planes(image), Geometry.of(900, 900)), transform)
    assert np.abs(still[5:100, 5:250, 0].astype(int) - 100).max() < 35
    moments = cv2.moments(still[..., 1])
    assert np.divide([moments["m10"], moments["m01"]], moments["m00"]) == pytest.approx([100, 150], abs=0.1)


@pytest.mark.parametrize(
    "frames", [swaying(1), swaying(5), [*swaying(12), *[scene()] * 60]], ids=["one", "five", "glimpse"]
)
def test_a_short_stay_gives_a_still_and_no_clip(tmp_path, faces, frames):
    [still], outcome = stills_of(encode(tmp_path / "a.mp4", frames), faces=faces)
    assert still_error(still, frames[still.frame]) < 2.5 and is_fit(still)
    assert (outcome.status, len(outcome.thumbnail)) == ("too_short", 256)
    assert [(person.tracks, person.reason) for person in outcome.people] == [((still.track,), None)]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "named-wrongly.mp4"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1)])
def test_a_picture_is_turned_as_its_tag_asks(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.DateTime] = orientation, "2020:01:02 03:04:05"
    kind = "JPEG" if name.endswith("mp4") else None
    Image.fromarray(np.rot90(PICTURE, turns)).save(tmp_path / name, kind, exif=exif, quality=95)
    [still], stream = items_of(tmp_path / name)
    assert still_error(still, PICTURE) < 2.5
    assert (stream.outcome.status, stream.outcome.reason) == ("too_short", "it is a single picture")
    facts = stream.facts
    assert (facts.width, facts.height, facts.is_picture, facts.frame_rate) == (192, 144, True, None)
    assert facts.dates == {"DateTime": "2020:01:02 03:04:05"}


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("RGBA", "a.png"), ("I;16", "a.png")])
def test_pictures_in_other_modes(tmp_path, mode, name):
    gray = cv2.cvtColor(PICTURE, cv2.COLOR_RGB2GRAY)
    image = Image.fromarray(gray * np.uint16(257)) if mode == "I;16" else Image.fromarray(gray).convert(mode)
    image.save(tmp_path / name, quality=95)
    [still], _ = stills_of(tmp_path / name)
    assert still_error(still, np.dstack([gray] * 3)) < 2.5


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
def test_a_picture_that_is_cut_off_says_so(tmp_path, name):
    Image.fromarray(PICTURE).save(file := tmp_path / name)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    stills, outcome = stills_of(file)
    assert (stills, outcome.status, outcome.reason) == ([], "failed", "the picture is damaged or cut off")


def test_a_background_stream_sends_only_what_is_asked_for(tmp_path):
    def tag(container, stream):
        container.metadata["creation_time"] = "2021-02-03T04:05:06.000000Z"
        stream.set_display_rotation(90)

    frames = [np.rot90(frame, -1).copy() for frame in swaying(32, size=(1200, 144))]
    file, settings = encode(tmp_path / "a.mp4", frames, prepare=tag), Settings(faces="cascade")
    with WorkerPool() as pool:
        stream = BackgroundClipStream(pool, file, settings, clip_arrays=False, previews=True)
        still, _, clip = stream.items()
        [plain] = BackgroundClipStream(pool, file, settings, spectra=False)
        (tmp_path / "b.mp4").write_text("no video")
        broken = BackgroundClipStream(pool, tmp_path / "b.mp4", settings)
        assert (list(broken.items()), broken.facts) == ([], None)
    assert isinstance(clip, Clip) and not clip.arrays and list(plain.arrays) == ["frames"]
    assert cv2.imdecode(still.arrays["preview"], cv2.IMREAD_COLOR).shape == (115, 960, 3)
    facts = stream.facts
    assert (facts.width, facts.height, facts.codec, facts.frame_rate) == (1200, 144, "h264", 30)
    assert facts.dates == {"creation_time": "2021-02-03T04:05:06.000000Z"} and facts.bit_rate > 1000
    assert len(stream.outcome.people) == len(stream.outcome.traces) == 1


@pytest.mark.parametrize("name", ["a.mp4", "a.png"])
def test_reencoding_leaves_the_face_smaller_and_in_its_colours(tmp_path, name):
    image = scene((0, 200, 150, 140), size=(401, 301))
    if name == "a.png":
        Image.fromarray(image).save(tmp_path / name)
    else:
        bt709 = {"convert": {"dst_colorspace": "ITU709"}, "tags": {"colorspace": 1}}
        encode(tmp_path / name, [image] * 3, pix_fmt="yuv444p", **bt709)
    [still], _ = stills_of(tmp_path / name, perturbation="reencode:3")
    small = cv2.warpAffine(
        cv2.resize(image, (200, 150), interpolation=cv2.INTER_AREA), still.transform, (256, 256)
    )
    assert still.face_width == pytest.approx(70, rel=0.15)
    difference = still.image.astype(int) - small
    assert 1.5 < np.abs(difference).mean() < 9 and np.abs(difference.mean(axis=(0, 1))).max() < 1.5


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_face_that_passes_between_two_searches_gets_a_still(tmp_path, is_alone):
    def frame(time):
        return scene(
            *[(0, 60, 72, 56)] * (not is_alone), *[(1, 250, 72, 56)] * (40 <= time < 56), size=(320, 144)
        )

    stills, outcome = stills_of(encode(tmp_path / "a.mp4", list(map(frame, range(64)))))
    assert [40 <= still.frame < 56 for still in stills if still.box[0] > 160] == [True]
    assert len(outcome.people) == 2 - is_alone
