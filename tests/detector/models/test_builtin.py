"""The builtin model, in its tiny form and on synthetic clips."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from stores import make_clip, make_still, outcome_of
from training_data import held_out_auc, session_store, synthetic_frames

from dfpipe import load_detector, train
from dfpipe.detector.models.fused.builtin import TINY, Builtin, BuiltinConfig
from dfpipe.detector.models.fused.regions import NUM_REGION_FEATURES, region_features
from dfpipe.detector.ready import downloaded_file
from dfpipe.detector.runs import open_run
from dfpipe.detector.scoring import score_stored
from dfpipe.detector.threshold import Kind, load_calibration

RECIPE = Path(__file__).parents[3] / "recipes" / "builtin.toml"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return session_store(tmp_path_factory)


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return train(
        store, model="builtin", size="tiny", epochs=1, out=tmp_path_factory.mktemp("runs") / "builtin"
    )


def test_it_separates_videos_that_it_has_not_seen(run, store):
    assert held_out_auc(load_detector(run), store) >= 0.95


def test_a_face_with_no_clip_is_judged_from_its_stills_against_thresholds_for_that_case(run):
    detector, clip = load_detector(run), make_clip(synthetic_frames(20, fake=True))
    still = make_still(clip.frames[15], frame=15)
    people = outcome_of([still, clip]).people
    [both], [alone] = (score_stored(detector, clips, [still], people) for clips in ([clip], []))
    assert alone.probability == pytest.approx(1 / (1 + np.exp(-detector.still_logits(still.image[None])[0])))
    assert both.without_clip().probability == alone.probability < both.probability
    assert set(both.branches) == {"stills", "flicker"}

    calibration = load_calibration(run)
    highest = max(sample.stills_only for video in calibration.videos for sample in video.clips)
    assert calibration.operating_point(kind=Kind(0, stills_only=True)).threshold == highest
    assert calibration.operating_point(kind=Kind(0)).threshold != highest


def test_it_scores_twelve_stills_of_a_person_in_a_short_video(run):
    stills = [make_still(synthetic_frames(0, fake=False)[0], frame=16 * n) for n in range(20)]
    samples = score_stored(load_detector(run), [], stills, outcome_of(stills).people)
    assert len(samples) == 12 and (samples[0].start_frame, samples[-1].start_frame) == (0, 16 * 19)


def test_a_flickering_mouth_shows_in_the_regions_and_brightness_does_not():
    plain = synthetic_frames(0, fake=False)
    shaky = plain.copy()
    shaky[::2, 140:170, 90:134] += np.random.default_rng(0).integers(0, 20, (16, 30, 44, 1), np.uint8)
    first, brighter, forged = region_features(torch.from_numpy(np.stack([plain, plain + 20, shaky])))
    assert first.shape == (NUM_REGION_FEATURES,)
    assert (brighter - first).abs().max() < 0.01 < 1 < (forged - first).abs().max()


@pytest.mark.parametrize(("measured", "counted"), [(-30, -1.2), (20, 12)])
def test_flicker_can_accuse_a_face_but_its_absence_cannot_clear_one(measured, counted):
    model, clip = Builtin(TINY), make_clip(synthetic_frames(0, fake=False))
    model.flicker.bias.fill_(measured)
    batch = {name: torch.from_numpy(clip.arrays[name][None]) for name in ("frames", "spectrum")}
    assert model(batch | {"spectrum": batch["spectrum"].float()}).item() == pytest.approx(counted)


def test_the_encoders_shape_chooses_clips_tower_and_so_the_sides_that_fit():
    large = TINY.model_dump() | {"width": 1024, "depth": 24, "heads": 16}
    with pytest.raises(ValueError, match="multiple of the encoder's patch, which is 14"):
        BuiltinConfig(**large)
    with torch.device("meta"):
        encoder = Builtin(BuiltinConfig(**large | {"side": 140})).encoder
    assert encoder.tower.file.repository == "timm/vit_large_patch14_clip_224.openai"
    assert encoder.embed.in_features == 3 * 14 * 14 and Builtin(TINY).encoder.tower is None


def test_the_shipped_run_fits_the_model_and_names_the_encoder_that_it_needs():
    run = open_run("builtin")
    with torch.device("meta"):
        model = Builtin(BuiltinConfig(**run.config))
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    saved = {name: tensor.shape for name, tensor in load_file(run.weights_path).items()}
    assert saved.items() < shapes.items() and "encoder.head.weight" in saved
    assert downloaded_file(run) == model.encoder.tower.file
    assert run.config.items() >= tomllib.loads(RECIPE.read_text()).items()
