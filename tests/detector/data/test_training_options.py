"""Pairs, self-blending and degradation."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from stores import make_clip, write_store
from training_data import SPECTRAL, synthetic_frames, synthetic_store

from dfpipe import train
from dfpipe.detector.data import batches
from dfpipe.detector.data.augment import degrade, self_blend
from dfpipe.detector.data.batches import read_batch
from dfpipe.detector.data.sampler import BatchSampler, Sample
from dfpipe.detector.models import model_class
from dfpipe.detector.models.base import Config
from dfpipe.detector.training.config import configure
from dfpipe.errors import DfpipeError
from dfpipe.options import TrainOptions
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.records import Entry, Settings, Video


def video(path, label, *, original=None, dataset="made"):
    return Video(dataset, path, label, "train", "g", None, original, None, None, "ok", None, 1, path, path)


REALS = [video(f"r{number}", "real") for number in range(6)]
FAKES = [video(f"f{number}", "fake", original=f"r{number % 5}") for number in range(20)]


def sampler(videos=REALS + FAKES, **options):
    return BatchSampler(videos, Config(batch_size=8, **options), seed=0)


def texture(count, step=0):
    grain = np.random.default_rng(0).normal(0, 200, (224, 224 + count * step, 3))
    picture = (cv2.GaussianBlur(grain, (0, 0), 3) + 120).clip(0, 255).astype(np.uint8)
    return np.stack([picture[:, index * step : index * step + 224] for index in range(count)])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The original has a clip before the fake's first, so that moments and places in a list differ."""

    def clips(starts, fake):
        return [make_clip(synthetic_frames(s, fake=fake), start_frame=s, residual="signed") for s in starts]

    videos = [
        (Entry("real", "real", "train", "g"), clips([0, 32], False)),
        (Entry("fake", "fake", "train", "g", original="real"), clips([34], True)),
    ]
    path = tmp_path_factory.mktemp("pairs") / "store.zarr"
    return write_store(path, videos, settings=Settings(residual="signed"))


@pytest.mark.parametrize("name", ["pwtf", "ftcn", "lttd"])
def test_the_papers_recipes_have_the_options_off(name):
    for config in model_class(name).presets.values():
        assert not (config.pairs or config.self_blend or config.degrade)


def test_each_fake_shares_its_batch_and_its_treatment_with_its_original():
    epoch = sampler(pairs=True, self_blend=0.4, degrade=0.5).epoch(0)
    kinds = set()
    for batch in epoch:
        fakes = [draw for draw in batch if draw.blend or draw.video.label == "fake"]
        assert len(fakes) == 4
        for fake in fakes:
            if fake.blend:
                assert replace(fake, blend=False) in batch
            else:
                assert replace(fake, video=REALS[int(fake.video.original[1])], beside=fake.video) in batch
            kinds.add((fake.blend, fake.degrade))
    assert len(kinds) == 4
    assert {batch[0].blend or batch[0].video.label == "fake" for batch in epoch} == {False, True}


def test_what_cannot_be_paired_is_said():
    assert sampler(pairs=True, self_blend=0.5).remarks() == []
    assert sampler(pairs=True).remarks()[0].startswith("1 of 6 real videos are in no pair")
    others = [video("x", "real", dataset="other"), video("y", "fake", original="gone", dataset="other")]
    mixed = sampler(REALS + FAKES + others, pairs=True)
    assert mixed.remarks()[0].startswith("1 of 21 training fakes lack their original")
    draws = [draw for batch in mixed.epoch(0) for draw in batch]
    assert {d.seed for d in draws if d.video.path == "y"} == {d.seed for d in draws if d.video.path == "x"}


def test_without_pairs_the_shares_hold_and_degradation_ignores_the_label():
    drawn = sampler(self_blend=0.25, degrade=0.5)
    draws = [draw for epoch in range(50) for batch in drawn.epoch(epoch) for draw in batch]
    fake = np.array([draw.blend or draw.video.label == "fake" for draw in draws])
    degraded = np.array([draw.degrade for draw in draws])
    assert fake.mean() == 0.5
    assert {draw.video.label for draw in draws if draw.blend} == {"real"}
    assert np.mean([draw.blend for draw in draws]) == pytest.approx(0.125, abs=0.02)
    assert [degraded[fake].mean(), degraded[~fake].mean()] == pytest.approx([0.5, 0.5], abs=0.05)


def test_an_original_shows_the_moment_of_its_fake(store):
    fake, real = store.videos()
    batch = read_batch(store, [Sample(real, 0.1, False, beside=fake)], ["frames"])
    np.testing.assert_array_equal(batch["frames"][0], store.clips(real)[1].frames)


def test_a_spectrum_is_computed_again_only_for_changed_pixels(store, monkeypatch):
    calls = []
    monkeypatch.setattr(batches, "spectrum", lambda *it, **how: calls.append(1) or spectrum(*it, **how))
    plain = Sample(store.videos()[1], 0, False)
    draws = [plain, replace(plain, blend=True), replace(plain, degrade=True)]
    batch = read_batch(store, draws, ["frames", "spectrum", "mask"])
    assert len(calls) == 2
    assert (batch["label"].tolist(), batch["has_mask"].tolist()) == ([0, 1, 0], [True, False, True])
    assert len({frames.tobytes() for frames in batch["frames"].numpy()}) == 3
    for frames, given in zip(batch["frames"], batch["spectrum"], strict=True):
        np.testing.assert_array_equal(given, spectrum(frames.numpy(), residual="signed"))
    read_batch(store, draws[2:], ["frames"])
    assert len(calls) == 2


@pytest.mark.parametrize("seed", range(4))
def test_a_self_blend_trembles_in_the_face_and_leaves_the_rest(seed):
    still = texture(6)
    blended = self_blend(still, np.random.default_rng(seed))
    np.testing.assert_array_equal(blended[:, :, :4], still[:, :, :4])
    mouth = blended[:, 130:160, 95:130].astype(float)
    assert np.abs(np.diff(mouth, axis=0)).mean() > 0.2


def test_a_self_blend_follows_a_moving_face():
    moving = texture(9, step=4)
    changed = (self_blend(moving, np.random.default_rng(0)) != moving).any(3)
    first, last = (np.nonzero(changed[index])[1].mean() for index in (0, -1))
    assert last - first == pytest.approx(-32, abs=8)


def test_degradation_makes_some_clips_noisier_and_some_smoother():
    frames = synthetic_frames(0, fake=False)[:3]
    degraded = [degrade(frames, np.random.default_rng(seed)) for seed in range(20)]
    assert all(it.shape == frames.shape and it.dtype == np.uint8 and (it != frames).any() for it in degraded)
    before, *after = (np.diff(it.astype(float), axis=0).std() for it in (frames, *degraded))
    assert min(after) < before / 2 < before * 2 < max(after)


def test_another_model_takes_the_options(tmp_path):
    store = synthetic_store(tmp_path / "store.zarr", {"train": 1, "val": 1})
    plain = SPECTRAL | {"epochs": 1, "batch_size": 2}
    runs = [
        train(store, model="spectral", size="tiny", out=tmp_path / str(number), config=config)
        for number, config in enumerate([plain, plain | {"pairs": True, "self_blend": 1, "degrade": 1}])
    ]
    assert runs[0].weights_sha256 != runs[1].weights_sha256


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"pairs": True, "batch_size": 7}, "even batch_size"), ({"degrade": 50}, "degrade = 50")],
)
def test_impossible_options_are_refused(changes, message):
    with pytest.raises(DfpipeError, match=message):
        configure("spectral", model_class("spectral"), "tiny", TrainOptions(config=changes))
