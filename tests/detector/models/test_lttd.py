import copy

import pytest
import torch
from lttd_plain import plain_logit
from torch.utils.flop_counter import FlopCounterMode
from training_data import held_out_auc, session_store

import dfpipe
from dfpipe.detector.models.lttd.model import (
    PAPER,
    TINY,
    Lttd,
    cut_patches,
    inconsistency_loss,
    modification_mask,
)

# The paper's structure, narrow.
NARROW = PAPER.model_copy(
    update={"width": 16, "heads": 2, "depths": (2, 1, 2), "aggregation_depth": 2, "channels": 2}
)


@pytest.fixture
def frames():
    torch.manual_seed(0)
    return torch.randint(256, (1, 32, 224, 224, 3), dtype=torch.uint8)


def build(config, frames, **changes):
    model = Lttd(config.model_copy(update=changes))
    model.adapt({"frames": frames})
    torch.nn.init.normal_(model.local.embed.weight, std=0.03)  # as large as after training
    return model


def test_the_papers_size():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = Lttd(PAPER)
        model.aggregation(model.tokens(cut_patches(torch.empty(1, 16, 224, 224, 3)))[:, :, 0])
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6) == 24
    assert round(counter.get_total_flops() / 2e9) == 95


@pytest.mark.parametrize("config", [NARROW, TINY], ids=["paper", "tiny"])
@torch.no_grad()
def test_before_aggregation_a_patch_changes_only_its_own_tokens(config, frames):
    model, changed = build(config, frames).train(), frames[:, :16].clone()
    changed[:, 5, 48:64, 112:128] = 0
    before, after = (model.tokens(cut_patches(it))[0] for it in (frames[:, :16], changed))
    differs = (before != after).any(dim=2)
    assert differs.any(dim=1).nonzero().flatten().tolist() == [3 * 14 + 7]
    assert differs[3 * 14 + 7].all()


@torch.no_grad()
def test_the_fast_form_gives_the_plain_logit(frames):
    model = build(NARROW, frames).eval()
    clips = torch.cat([frames, frames // 3])
    plain = torch.stack([plain_logit(model, clip) for clip in clips])
    assert (plain[0] - plain[1]).abs() > 1e-2
    assert torch.allclose(copy.deepcopy(model).for_inference()({"frames": clips}), plain, atol=1e-5)


def test_the_loss_of_a_case_worked_by_hand():
    # Cosines: 0 for patches (0, 1), 0.6 for (0, 2), 0.8 for (1, 2). Targets: 1, -1 and -1.
    features, mask = torch.tensor([[[2.0, 0], [0, 1], [3, 4]]]), torch.tensor([[0.0, 0, 1]])
    assert inconsistency_loss(features, mask).item() == pytest.approx(2 * (0.9**2 + 1.5**2 + 1.7**2))


def test_the_loss_is_zero_at_the_target_and_within_its_margin():
    features = torch.tensor([[[1.0, 0], [0, 2], [-3, 0]]])
    assert inconsistency_loss(features, torch.tensor([[0, 0.5, 1]])) == 0
    assert inconsistency_loss(features, torch.tensor([[0, 0.54, 1]])) == 0
    assert inconsistency_loss(features, torch.tensor([[0, 0.56, 1]])) > 0


def test_a_forgery_is_scaled_to_one_and_noise_is_not():
    differences = torch.zeros(3, 16, 14, 14)
    differences[1:] = 2 / 255
    differences[1, :8, 9, 6], differences[2, :, 9, 6] = 30 / 255, 3 / 255
    masks = modification_mask(differences)
    assert masks[:, 9 * 14 + 6].tolist() == pytest.approx([0, 1, 0.25])
    assert masks.sum().item() == pytest.approx(1.25)


def terms(model, frames, mask, *, has_mask=True, seed=0):
    torch.manual_seed(seed)
    batch = {"frames": frames, "label": torch.ones(1), "mask": mask, "has_mask": torch.tensor([has_mask])}
    return {name: term.item() for name, term in model.losses(batch, 0).items()}


def test_the_weight_is_a_setting_and_a_fake_with_no_mask_adds_nothing(frames):
    model, mask = build(TINY, frames), torch.rand(1, 32, 14, 14)
    usual = terms(model, frames, mask)
    assert usual["inconsistency"] > 0
    assert terms(model, frames, mask, has_mask=False) == usual | {"inconsistency": 0}
    model.config = TINY.model_copy(update={"inconsistency_weight": 3e-3})
    assert terms(model, frames, mask)["inconsistency"] == pytest.approx(3 * usual["inconsistency"])
    model.config = TINY.model_copy(update={"inconsistency_weight": 0})
    assert terms(model, frames, None) == pytest.approx({"classification": usual["classification"]}, abs=1e-5)
    assert model.training_inputs() == ("frames",)


def test_training_takes_the_same_16_frames_and_positions_of_clip_and_mask(frames):
    model, starts = build(TINY, frames), set()
    frames[0, :, ::16, ::16, 0] = torch.arange(32)[:, None, None]
    frames[0, :, ::16, ::16, 1] = torch.arange(196).view(14, 14)
    mask, calls = torch.rand(1, 32, 14, 14) ** 4, []
    model.local.register_forward_hook(lambda _, inputs, tokens: calls.append((inputs[0], tokens)))
    for seed in range(6):
        loss = terms(model, frames, mask, seed=seed)["inconsistency"]
        patches, tokens = calls.pop()
        times, positions = patches[0, :, 0, 0, 0].long(), patches[:, 0, 0, 0, 1].long()
        assert times.diff().tolist() == [1] * 15
        starts.add(int(times[0]))
        expected = inconsistency_loss(
            tokens[None, :, 1:].mean(2), modification_mask(mask[:, times])[:, positions]
        )
        assert loss == pytest.approx(1e-3 * (196 / 32) ** 2 * expected.item())
    assert len(starts) > 3


def test_the_tiny_model_separates_videos_that_it_has_not_seen(tmp_path_factory, tmp_path, capsys):
    store = session_store(tmp_path_factory)
    run = dfpipe.train(
        store, model="lttd", size="tiny", config={"epochs": 20, "validate_every": 20}, out=tmp_path
    )
    assert held_out_auc(dfpipe.load_detector(run), store) >= 0.95
    assert run.settings.crop == "aligned"
    said = " ".join(capsys.readouterr().err.split())
    assert "8 of 8 training fakes have no mask" in said
    assert "--masks" in said


@pytest.mark.parametrize("config", [{"heads": 5}, {"depths": [1, 1, 1]}, {"inconsistency_weight": -1}])
def test_impossible_settings_are_refused(tmp_path_factory, tmp_path, config):
    with pytest.raises(dfpipe.DfpipeError, match=next(iter(config))):
        dfpipe.train(session_store(tmp_path_factory), model="lttd", size="tiny", config=config, out=tmp_path)
