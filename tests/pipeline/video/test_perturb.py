"""Each perturbation against its definition, written out the slow way."""

import io
import itertools

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from skimage import data

from dfpipe.errors import DfpipeError
from dfpipe.pipeline.video.colour import split_planes
from dfpipe.pipeline.video.frame import Frame, Geometry
from dfpipe.pipeline.video.perturb import perturb, perturbed_frames
from dfpipe.pipeline.video.perturbations import PAPER_KINDS, parse_perturbations

TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
PORTRAIT = data.astronaut()
FRAME = PORTRAIT[60:180, 160:280]


def levels(*values):
    return pytest.mark.parametrize(("level", "value"), list(enumerate(values, 1)))


def apply(name, *frames, seed=0):
    stream = (Frame(0, 0, *split_planes(frame), Geometry.of(*frame.shape[1::-1])) for frame in frames)
    return [frame.rgb() for frame in perturbed_frames(stream, name, seed=seed)]


def moving(count, height=64, width=80):
    return [PORTRAIT[60 : 60 + height, 100 + 3 * n : 100 + 3 * n + width] for n in range(count)]


def gap(one, other):
    return np.abs(np.asarray(one, float) - other)


@levels(0.4, 0.3, 0.2, 0.1, 0)
def test_saturation_scales_chroma(level, value):
    expected = (FRAME @ TO_YCBCR.T * [1, value, value]) @ np.linalg.inv(TO_YCBCR).T
    assert gap(apply(f"saturation:{level}", FRAME)[0], expected).max() < 1


@levels(0.85, 0.725, 0.6, 0.475, 0.35)
def test_contrast_multiplies(level, value):
    assert gap(apply(f"contrast:{level}", FRAME)[0], FRAME * value).max() < 0.51


@levels(16, 32, 48, 64, 80)
def test_blocks_are_gray_squares_in_new_places(level, value):
    black = np.zeros((600, 1000, 3), np.uint8)
    first, second = apply(f"block:{level}", black, black)
    assert set(np.unique(first)) == {0, 128} and (first != second).any()
    covered = first[..., 0] > 0
    assert 0.96 * 2 * value * 64 < covered.sum() <= 2 * value * 64  # a few overlap
    assert np.median(np.bincount(ndimage.label(covered)[0][covered])[1:]) == 64
    assert not apply(f"block:{level}", black[:255])[0].any()


@levels(0.001, 0.002, 0.005, 0.01, 0.05)
def test_noise_is_gaussian_in_ycbcr_and_new_in_each_frame(level, value):
    gray = np.full((201, 301, 3), 128, np.uint8)
    noisy = np.array(apply(f"noise:{level}", gray, gray))
    drawn = np.random.default_rng(1).normal(0, 255 * value**0.5, noisy.shape)
    expected = np.clip(128 + drawn @ np.linalg.inv(TO_YCBCR).T, 0, 255).round()
    ours, theirs = ((frames - 128.0).reshape(-1, 3) @ TO_YCBCR.T for frames in (noisy, expected))
    assert np.cov(ours.T) == pytest.approx(np.cov(theirs.T), abs=0.03 * ours.var())
    assert all(stats.ks_2samp(ours[:, n], theirs[:, n]).statistic < 0.01 for n in range(3))
    for one, other in [(noisy[0], noisy[1]), (noisy[:, 1:], noisy[:, :-1]), (noisy[:, 32:], noisy[:, :-32])]:
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.02


@levels(7, 9, 13, 17, 21)
def test_blur_is_gaussian(level, value):
    expected = ndimage.gaussian_filter(FRAME / 1.0, value / 6, radius=value // 2, axes=(0, 1), mode="mirror")
    assert gap(apply(f"blur:{level}", FRAME)[0], expected).max() < 1.5


@levels(2, 3, 4, 5, 6)
def test_pixelate_shrinks_and_enlarges(level, value):
    expected = FRAME / 1.0
    for zoom in (1 / value, value):
        expected = ndimage.zoom(expected, (zoom, zoom, 1), order=1, mode="nearest", grid_mode=True)
    assert gap(apply(f"pixelate:{level}", FRAME)[0], expected).max() < 1.5


@levels(30, 32, 35, 38, 40)
def test_compress_equals_a_file_at_that_crf(level, value):
    frames, file = moving(12), io.BytesIO()
    with av.open(file, "w", format="matroska") as container:
        options = {"crf": str(value), "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", 30, options, width=80, height=64)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), format="rgb24")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue())) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    compressed = apply(f"compress:{level}", *frames)
    assert gap(compressed, expected).max() <= 3  # the two conversions to RGB round differently
    assert gap(compressed, frames).mean() > 3


def test_compress_keeps_the_order_and_reads_a_bounded_way_ahead():
    frames = moving(100, 63, 81)
    compressed = apply("compress:1", *frames)
    assert [np.argmin(gap(frames, frame).mean((1, 2, 3))) for frame in compressed[::9]] == [*range(0, 100, 9)]
    taken = itertools.count()
    endless = (frames[next(taken) % 100] for _ in itertools.count())
    assert len(list(itertools.islice(perturb(endless, "compress:1", seed=0), 200))) == 200
    assert next(taken) < 260


def test_compress_holds_no_large_frame_back():
    frames = iter([np.full((1500, 2600, 3), level, np.uint8) for level in (50, 100, 150)])
    assert next(perturb(frames, "compress:5", seed=0)).to_ndarray(format="rgb24").mean() == pytest.approx(
        50, abs=2
    )
    assert len(list(frames)) == 2


@pytest.mark.parametrize("kind", ["jpeg", "webp"])
@levels(90, 70, 50, 30, 10)
def test_still_codecs_equal_pillows(kind, level, value):
    file = io.BytesIO()
    Image.fromarray(FRAME).save(file, kind, quality=value)
    expected = np.asarray(Image.open(file))
    assert cv2.PSNR(apply(f"{kind}:{level}", FRAME)[0], expected) > cv2.PSNR(FRAME, expected) + 10


@pytest.mark.parametrize("kind", PAPER_KINDS)
@pytest.mark.parametrize("size", [(257, 301), (1, 3)])
def test_each_frame_gives_one_of_its_size_and_the_seed_decides(kind, size):
    frames = moving(3, *size)
    before = np.array(frames)
    first, again, other = (np.array(apply(f"{kind}:5", *frames, seed=seed)) for seed in (7, 7, 2**63))
    assert (first.shape, first.dtype) == (before.shape, np.uint8)
    assert np.array_equal(frames, before) and np.array_equal(first, again)
    if size[0] > 256:
        assert np.array_equal(first, other) == (kind not in ("block", "noise"))
    assert apply(f"{kind}:5") == []


def test_names():
    assert parse_perturbations([" Noise : 3", "blur:1,noise:3"]) == ["noise:3", "blur:1"]
    assert parse_perturbations(["jpeg:all"]) == [f"jpeg:{level}" for level in range(1, 6)]
    assert len(parse_perturbations(["noise:3", "ALL"])) == 45
    assert parse_perturbations([]) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [("nosie:3", "as noise:3"), ("noise=3", "as noise:3"), ("", "choose from saturation")]
    + [(text, "level from 1 to 5") for text in ("noise", "noise:0", "noise:6", "jpeg:90", "all:")],
)
def test_a_wrong_name_gets_the_remedy(text, message):
    with pytest.raises(DfpipeError, match=message):
        parse_perturbations([text])
