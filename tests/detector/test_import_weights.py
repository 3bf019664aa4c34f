import json
import os
import runpy
import shutil
from pathlib import Path

import pytest
import torch

from dfpipe import import_weights
from dfpipe.detector.threshold import load_calibration
from dfpipe.detector.weights import load_model
from dfpipe.errors import DfpipeError
from dfpipe.records import Settings

# The reference has 0, 1 and 2. Each takes 20 s.
SEEDS = os.environ.get("DFPIPE_PARITY_SEEDS", "0").split()


def summary(tensor):
    return [tensor.mean().item(), tensor.std().item(), *tensor.flatten()[:4].tolist()]


@pytest.mark.parametrize("seed", SEEDS)
def test_pwtf_gives_the_values_of_the_authors_network(shared, tmp_path, seed):
    seeded = runpy.run_path(str(shared / "tools" / "seeded_pwtf.py"))
    expected = json.loads((shared / "reference" / "pwtf_outputs.json").read_text())[seed]
    torch.save(seeded["state_dict"](int(seed)), tmp_path / "pwtf.pth")
    model = load_model(import_weights(tmp_path / "pwtf.pth", out=tmp_path / "run"))
    shutil.rmtree(tmp_path)  # 1.6 GB
    frames, spectrum = seeded["inputs"](int(seed))
    batch = {"frames": torch.tensor(frames)[None], "spectrum": torch.tensor(spectrum)[None]}

    with torch.inference_mode():
        for outputs in (model.outputs(batch), model.for_inference().outputs(batch)):
            frequency = outputs.frequency
            assert outputs.logit.item() == pytest.approx(expected["logit"], abs=1e-4)
            auxiliary = model.auxiliary["spatial"](outputs.spatial_token).item()
            assert auxiliary == pytest.approx(expected["spatial_aux_logit"], abs=1e-4)
            centres = torch.tensor(expected["part_centres_row_col"])
            torch.testing.assert_close(frequency.centres[0], centres, rtol=0, atol=1e-4)
            for [ours], theirs in [
                (frequency.patches, expected["part_patches"]),
                *zip(frequency.blends, expected["blend"], strict=True),
                (frequency.part_vectors, expected["part_vectors"]),
                (frequency.global_vector, expected["global_vector"]),
                (outputs.trunk, expected["trunk"]),
                (outputs.spatial_embedding, expected["spatial_embedding"]),
                (outputs.temporal_embedding, expected["temporal_embedding"]),
            ]:
                assert list(ours.shape) == theirs["shape"]
                assert summary(ours) == pytest.approx(
                    [theirs["mean"], theirs["std"], *theirs["first"]], abs=1e-4
                )


@pytest.fixture(scope="module")
def ftcn_checkpoint():
    """The layout of the authors' file, spelt out apart from the importer. No two tensors are equal."""
    shapes = {}

    def unit(conv, norm, channels_in, channels, frames=1):
        shapes[f"{conv}.weight"] = (channels, channels_in, frames, 1, 1)
        shapes.update(
            {f"{norm}.{name}": (channels,) for name in ("weight", "bias", "running_mean", "running_var")}
        )
        shapes[f"{norm}.num_batches_tracked"] = ()

    unit("s1.pathway0_stem.conv", "s1.pathway0_stem.bn.0", 3, 64, 5)
    channels = 64
    for stage, inner, kernels in [(2, 64, [3, 3, 3]), (3, 128, [3, 1] * 2), (4, 256, [3, 1] * 3)]:
        for index, frames in enumerate(kernels):
            block, pool = f"s{stage}.pathway0_res{index}", ".0" if stage > 2 and index == 0 else ""
            if index == 0:
                unit(f"{block}.branch1", f"{block}.branch1_bn{pool}", channels, 4 * inner)
            unit(f"{block}.branch2.a", f"{block}.branch2.a_bn", channels, inner, frames)
            unit(f"{block}.branch2.b", f"{block}.branch2.b_bn{pool}", inner, inner)
            unit(f"{block}.branch2.c", f"{block}.branch2.c_bn", inner, channels := 4 * inner)
    layer = "transformer.layers.0"
    head = {
        "pos_embedding": (1, 17, 1024),
        "cls_token": (1, 1, 1024),
        f"{layer}.0.fn.fn.to_qkv.weight": (3072, 1024),
    }
    for name, shape in {
        f"{layer}.0.fn.norm": (1024,),
        f"{layer}.0.fn.fn.to_out.0": (1024, 1024),
        f"{layer}.1.fn.norm": (1024,),
        f"{layer}.1.fn.fn.net.0": (2048, 1024),
        f"{layer}.1.fn.fn.net.3": (1024, 2048),
        "mlp_head.0": (1024,),
        "mlp_head.1": (1, 1024),
    }.items():
        head |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    shapes |= {f"head.time_T.{name}": shape for name, shape in head.items()}
    return {
        f"resnet.{key}": torch.tensor(float(n)).expand(shape) for n, (key, shape) in enumerate(shapes.items())
    }


def test_ftcn_becomes_a_run_that_says_what_it_needs_and_has_seen(ftcn_checkpoint, tmp_path):
    torch.save({f"module.{key}": value for key, value in ftcn_checkpoint.items()}, tmp_path / "ftcn_tt.pth")
    run = import_weights(tmp_path / "ftcn_tt.pth", out=tmp_path / "run")
    assert (run.model, run.settings, run.seen_splits) == ("ftcn", Settings(), {"ff++": ("train", "val")})
    assert load_calibration(run) is None
    model = load_model(run)
    for ours, theirs in [
        (model.tte.norm.bias, "resnet.head.time_T.mlp_head.0.bias"),
        (model.head.weight, "resnet.head.time_T.mlp_head.1.weight"),
        (model.trunk.s4[0].b.norm.running_var, "resnet.s4.pathway0_res0.branch2.b_bn.0.running_var"),
    ]:
        assert torch.equal(ours, ftcn_checkpoint[theirs])
    with pytest.raises(DfpipeError, match="is a finished run"):
        import_weights(tmp_path / "ftcn_tt.pth", out=tmp_path / "run")


class Touches:
    """Unpickling one makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_any_other_file_is_refused_and_leaves_nothing(ftcn_checkpoint, tmp_path):
    file, key = tmp_path / "weights.pth", "resnet.head.time_T.cls_token"
    for contents, message in [
        ({k: v for k, v in ftcn_checkpoint.items() if k != key}, rf"1 key is missing \({key}\)"),
        (ftcn_checkpoint | {"extra": torch.zeros(1)}, r"1 key is left over \(extra\)"),
        (ftcn_checkpoint | {key: torch.zeros(3)}, "1 key is of the wrong shape"),
        (ftcn_checkpoint | {key: ftcn_checkpoint[key] * torch.nan}, "1 key is not finite"),
        ({"fc.weight": torch.zeros(1)}, "none of PwTF's or FTCN's keys"),
        ([1, 2], "not a bare state dict"),
        ({key: Touches(tmp_path / "ran")}, "something other than weights"),
    ]:
        torch.save(contents, file)
        with pytest.raises(DfpipeError, match=message):
            import_weights(file, out=tmp_path / "run")
    file.write_text("<html>The download needs a confirmation.</html>")
    with pytest.raises(DfpipeError, match="something other than weights"):
        import_weights(file, out=tmp_path / "run")
    assert list(tmp_path.iterdir()) == [file]
