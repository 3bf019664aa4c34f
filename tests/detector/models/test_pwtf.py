import copy
import math

import numpy as np
import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d, binary_cross_entropy_with_logits
from training_data import held_out_auc, session_store, synthetic_frames

from dfpipe import train
from dfpipe.detector.inference import load_detector
from dfpipe.detector.models.ftcn import model as ftcn
from dfpipe.detector.models.ftcn.backbone import Backbone
from dfpipe.detector.models.ftcn.folded import FoldedBackbone
from dfpipe.detector.models.layers.encoders import SpatialEncoder, position_table
from dfpipe.detector.models.pwtf import model as pwtf
from dfpipe.detector.models.pwtf.proposals import AttentionProposal, PartCutter
from dfpipe.detector.runs import open_run
from dfpipe.pipeline.spectrum.cpu import spectrum


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def batch():
    frames = np.stack([synthetic_frames(seed, fake=bool(seed)) for seed in (0, 1)])
    spectra = np.stack([spectrum(clip) for clip in frames]).astype(np.float32)
    return {
        "frames": torch.tensor(frames),
        "spectrum": torch.tensor(spectra),
        "label": torch.tensor([0.0, 1]),
    }


def stirred(model):
    """As after training: no layer is at zero, and BatchNorm has statistics and some negative weights."""
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            value.add_(torch.rand_like(value) if "running_var" in name else 0.05 * torch.randn_like(value))
        if name.endswith(".norm.weight"):
            value[::3] *= -1
    return model


def tiny(**changes):
    return stirred(pwtf.Pwtf(pwtf.TINY.model_copy(update=changes)))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"parts": 0},
        {"parts": 1, "blend": "add"},
        {"parts": 3, "blend": "concatenate", "auxiliary_losses": ("global",)},
        {"blend": "none", "auxiliary_losses": ()},
    ],
    ids=str,
)
def test_every_trainable_parameter_gets_a_gradient_and_the_frozen_branch_none(batch, changes):
    model = tiny(**changes).train()
    before = copy.deepcopy(model.trunk.state_dict())
    sum(model.losses(batch, epoch=99).values()).backward()
    frozen = {name for name, _ in model.named_parameters() if name.startswith("trunk.")}
    assert {name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()} == frozen
    torch.testing.assert_close(model.trunk.state_dict(), before, rtol=0, atol=0)
    optimised = [id(p) for group in model.optimizer().param_groups for p in group["params"]]
    assert sorted(optimised) == sorted(id(p) for name, p in model.named_parameters() if name not in frozen)


def test_every_parameter_of_ftcn_gets_a_gradient(batch):
    model = stirred(ftcn.Ftcn(ftcn.TINY.model_copy(update={"erase": 1.0})))
    model.losses(batch, epoch=0)["classification"].backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert batch["frames"].all()  # erasing worked on a copy


def test_the_recipe_is_the_papers(batch):
    model = tiny(warm_up_epochs=4)
    assert set(model.losses(batch, epoch=3)) == {"global", "parts", "spatial"}
    assert set(model.losses(batch, epoch=4)) == {"global", "parts", "spatial", "final"}
    assert tiny(warm_up_epochs=4, epochs=2).first_candidate_epoch() == 1
    with torch.device("meta"):
        paper, first_stage = pwtf.Pwtf(pwtf.PAPER), ftcn.Ftcn(ftcn.PAPER)
    groups = [(g["lr"], g["momentum"], g["weight_decay"]) for g in paper.optimizer().param_groups]
    assert groups == [(1e-4, 0.9, 1e-4), (5e-5, 0, 1e-4)]
    assert sum(parameter.numel() for parameter in paper.parameters()) == pytest.approx(196.6e6, abs=0.25e6)
    rates = [first_stage.config.learning_rate * first_stage.rate_factor(at) for at in (0, 0.1, 0.55, 1)]
    assert rates == pytest.approx([0.01, 0.1, 0.05, 0])


def test_a_new_blender_leaves_the_3d_branch_as_it_was(batch):
    assert not any(blend.any() for blend in pwtf.Pwtf(pwtf.TINY).outputs(batch).frequency.blends)


def test_mixed_precision_trains_and_keeps_the_centres_in_float32(batch):
    model = tiny()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model.outputs(batch, fast=True)
        loss = sum(model.losses_of(outputs, batch["label"], epoch=99).values())
    loss.backward()
    assert (outputs.trunk.dtype, outputs.frequency.centres.dtype) == (torch.bfloat16, torch.float32)
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_the_frozen_branch_is_folded_once_and_again_only_for_new_weights(batch, monkeypatch):
    model, folds = tiny(parts=0).eval(), []
    monkeypatch.setattr(pwtf, "FoldedBackbone", lambda trunk: folds.append(None) or FoldedBackbone(trunk))
    keys, first = set(model.state_dict()), model.outputs(batch, fast=True).logit
    assert torch.equal(model.outputs(batch, fast=True).logit, first) and len(folds) == 1
    assert set(model.state_dict()) == keys
    model.load_state_dict(tiny(parts=0).state_dict())
    torch.testing.assert_close(model.outputs(batch, fast=True).logit, model(batch), rtol=1e-4, atol=1e-4)


def test_the_papers_optimiser_takes_the_steps_of_plain_sgd_across_the_warm_up():
    model = tiny(optimizer="sgd", parts=0)
    twin = copy.deepcopy(model)
    groups = [group | {"fused": None} for group in twin.optimizer().param_groups]
    for net, optimizer in ((model, model.optimizer()), (twin, torch.optim.SGD(groups))):
        for learning in (net.auxiliary, net, net):  # in the warm-up, some weights get no gradient
            sum(it.sin().sum() for it in learning.parameters()).backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("tiled", [True, False])
def test_the_fast_3d_branch_has_the_plain_ones_values_and_gradients(batch, tiled):
    trunk = stirred(Backbone(8, (2, 2, 2), side=112)).eval().requires_grad_(False)
    blends = [torch.randn(2, c, s, s, requires_grad=True) for c, s in [(8, 28), (32, 28), (64, 14), (128, 7)]]
    plain, fast = trunk(batch["frames"], blends), FoldedBackbone(trunk)(batch["frames"], blends, tiled=tiled)
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-4)
    weights = torch.randn_like(plain)
    for ours, theirs in zip(*(torch.autograd.grad(it, blends, weights) for it in (fast, plain)), strict=True):
        assert (ours - theirs).norm() < 1e-2 * theirs.norm()  # rounding may turn a pool's choice


def test_the_position_table_follows_its_formula():
    table = position_table(14, 1024)
    for row, column, i in [(0, 0, 0), (3, 11, 1), (13, 5, 100), (7, 13, 255)]:
        rate = 10000 ** (-i / 255)
        expected = [wave(at * rate) for at in (column, row) for wave in (math.sin, math.cos)]
        assert table[14 * row + column, i::256].tolist() == pytest.approx(expected, abs=1e-5)
    encoder = SpatialEncoder(1024, side=14, has_parts=False, heads=16, dropout=0)
    between = encoder.position_at(torch.tensor([[[3.5 / 13, 11 / 13]]]))[0, 0]
    torch.testing.assert_close(between, (table[14 * 3 + 11] + table[14 * 4 + 11]) / 2)


def test_new_training_has_one_token_a_position():
    features = torch.randn(1, 128, 16, 4, 4)
    torch.testing.assert_close(tiny()._pixel_tokens(features)[0, 6], features[0, :, :, 1, 2].mean(1))


def test_a_part_is_its_window_with_the_first_row_and_column_halved():
    whole = torch.rand(1, 16, 224, 224)
    parts = PartCutter()(whole, torch.tensor([[[0.5, 0.3], [0.0, 1.0]]]))[0]
    edge = torch.tensor([0.5] + [1.0] * 87)
    assert torch.allclose(parts[0], whole[0, :, 68:156, 23:111] * edge * edge[:, None], rtol=1e-4)
    assert torch.allclose(parts[1], whole[0, :, :88, 136:] * edge * edge[:, None], rtol=1e-4)


def test_the_centres_gradient_points_from_the_stronger_half_and_scales_with_the_loss():
    whole, centres = torch.rand(1, 16, 224, 224), torch.tensor([[[0.5, 0.5], [0.0, 0.0]]], requires_grad=True)
    top_right = torch.zeros(1, 2, 16, 88, 88)
    top_right[..., :44, 44:] = 1
    once, scaled = (
        torch.autograd.grad(PartCutter()(whole, centres), centres, top_right * n)[0] for n in (1, 2**16)
    )
    assert once.sign().tolist() == [[[1, -1], [0, -1]]]  # the second part is at the top already
    torch.testing.assert_close(scaled, once * 2**16)


def planted(row, column):
    """The spectra of two still clips, and of two where a square of 70 around that centre flickers."""
    frames = np.full((32, 224, 224, 3), 100, np.uint8)
    frames[::4, row - 35 : row + 35 : 2, column - 35 : column + 35 : 2] += 60
    return torch.tensor(spectrum(frames)).float() * torch.tensor([0, 1, 0, 0.8]).view(4, 1, 1, 1)


def distances_while_learning(centres_and_loss, parameters, target, rate):
    optimizer, distances = torch.optim.Adam(parameters, rate), []
    for _ in range(20):
        centres, loss = centres_and_loss()
        distances.append(float((224 * centres.detach() - torch.tensor(target)).norm(dim=2).mean()))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return distances


@pytest.mark.parametrize("target", [(160, 60), (70, 165)])
def test_the_papers_rule_moves_the_proposals_to_a_planted_flickering_patch(target):
    """The loss wants energy in the parts, so its gradient is strongest where they flicker."""
    spectra, module = planted(*target)[1:2], AttentionProposal([4] * 5, side=7, hidden=16, parts=5)

    def centres_and_loss():
        centres = module(spectra, [torch.zeros(())] * 5)
        return centres, -PartCutter()(spectra, centres).square().mean()

    distances = distances_while_learning(centres_and_loss, module.parameters(), target, 0.01)
    assert distances[-1] < 0.25 * distances[0]


@pytest.mark.parametrize("target", [(160, 60), (70, 165)])
def test_the_tiny_models_own_loss_moves_its_proposals_to_a_planted_flickering_patch(target):
    spectra, model = adaptive_avg_pool2d(planted(*target), 64), pwtf.Pwtf(pwtf.TINY)

    def centres_and_loss():
        frequency = model.frequency(spectra)
        logits = model.auxiliary["parts"](frequency.part_vectors.flatten(1))[:, 0]
        return frequency.centres[1::2], binary_cross_entropy_with_logits(logits, torch.arange(4.0) % 2)

    distances = distances_while_learning(
        centres_and_loss, model.parameters(), target, pwtf.TINY.learning_rate
    )
    assert distances[-1] < 0.7 * distances[0]


def test_the_tiny_models_separate_videos_that_they_have_not_seen(tmp_path_factory, tmp_path):
    store = session_store(tmp_path_factory)
    config = {"epochs": 6, "parts": 2, "batch_size": 4, "ftcn": {"epochs": 5, "batch_size": 4, "width": 4}}
    run = train(store, model="pwtf", size="tiny", config=config, out=tmp_path)
    assert held_out_auc(load_detector(open_run(tmp_path / "stages" / "ftcn")), store) >= 0.95
    assert held_out_auc(load_detector(run), store) >= 0.95
