import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from stores import make_clip
from training_data import synthetic_frames

from dfpipe.detector.inference import load_detector
from dfpipe.detector.models import model_class
from dfpipe.detector.runs import Run, newest_run, open_run, publish_run
from dfpipe.detector.threshold import load_calibration
from dfpipe.detector.weights import load_model, save_weights
from dfpipe.errors import DfpipeError
from dfpipe.records import Settings

FIRST_FORMAT = Path(__file__).parents[1] / "data" / "run-v1"


@pytest.fixture(scope="module")
def clips():
    return [make_clip(synthetic_frames(seed, fake=seed == 1)) for seed in range(3)]


def untrained_run(folder, name):
    torch.manual_seed(0)
    kind = model_class(name)
    model = kind(kind.presets["tiny"])
    # Centred on zero: a shift one way would blow the logits up past where float32 resolves 1e-4.
    state = {
        key: v + 0.05 * (torch.rand_like(v) - 0.5) if v.is_floating_point() else v
        for key, v in model.state_dict().items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_weights(state, folder)
    return publish_run(
        Run(folder, name, "tiny", model.config.model_dump(mode="json"), kind.inputs, Settings()), []
    )


@pytest.mark.parametrize("name", ["spectral", "ftcn", "pwtf"])
def test_the_detector_has_the_plain_models_logits_whatever_the_batch(name, clips, tmp_path):
    run = untrained_run(tmp_path, name)
    frames, spectra = np.stack([clip.frames for clip in clips]), np.stack([clip.spectrum for clip in clips])
    with torch.no_grad():
        plain = load_model(run)({"frames": torch.tensor(frames), "spectrum": torch.tensor(spectra).float()})
    detector = load_detector(tmp_path, device="cpu")
    together = detector.logits(frames, spectra)
    assert together.shape == (3,)
    assert len(set(together)) == 3
    np.testing.assert_allclose(together, plain, atol=1e-4)
    np.testing.assert_allclose(
        detector.logits(frames[::-2], spectra[::-2].astype(float)), together[::-2], atol=1e-5
    )
    only_its_inputs = [replace(clip, arrays={key: clip.arrays[key] for key in run.inputs}) for clip in clips]
    np.testing.assert_array_equal(detector.clip_logits(only_its_inputs), together)
    assert detector.logits(frames[:0], spectra[:0]).shape == detector.clip_logits([]).shape == (0,)


def test_part_boxes_are_the_proposals_in_crop_pixels(clips, tmp_path):
    run = untrained_run(tmp_path, "pwtf")
    model = load_model(run)
    last = model.frequency.apm.head[2].requires_grad_(False)
    last.weight.zero_()
    last.bias.copy_(torch.tensor([-9.0, 9.0] * 5))  # top right
    save_weights(model.state_dict(), tmp_path)
    [prediction] = load_detector(publish_run(run, [])).predict([clips[0].arrays], run.inputs)
    np.testing.assert_allclose(prediction["part_boxes"], [[31 * 3.5, 0, 224, 33 * 3.5]] * 5)


def test_wrong_arrays_are_refused(clips):
    detector, frames, spectra = load_detector(FIRST_FORMAT), clips[0].frames[None], clips[0].spectrum[None]
    for arguments, message in [
        ((None, spectra), "reads frames: pass uint8"),
        ((frames / np.float16(255), spectra), "frames is float16"),
        ((frames[0], spectra[0]), r"shape \(32, 224, 224, 3\): pass uint8 of shape \(batch, 32"),
        ((frames, spectra.repeat(2, 0)), "differ in length"),
        ((frames, spectra * np.nan), "not finite"),
    ]:
        with pytest.raises(DfpipeError, match=message):
            detector.logits(*arguments)


def test_a_run_of_the_first_format_opens_and_scores_as_it_did():
    """Never write this run again: it stands for the runs that users have."""
    run = open_run(FIRST_FORMAT)
    assert (run.model, run.settings, len(run.videos)) == ("pwtf", Settings(), 6)
    assert load_calibration(run).videos
    ramp = (np.arange(32 * 224 * 224 * 3) * 7919 % 251).astype(np.uint8)
    frames, spectra = ramp.reshape(1, 32, 224, 224, 3), ramp[: 16 * 224 * 224].reshape(1, 16, 224, 224) / 8
    assert load_detector(run, device="cpu").logits(frames, spectra) == pytest.approx([0.05822751], abs=1e-4)


def test_a_run_that_cannot_be_trusted_is_refused(tmp_path):
    with pytest.raises(DfpipeError, match="is not a run"):
        open_run(tmp_path)
    folder = shutil.copytree(FIRST_FORMAT, tmp_path / "run")
    weights, record = folder / "weights.safetensors", folder / "run.json"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(DfpipeError, match="missing or altered"):
        load_detector(folder)
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(DfpipeError, match="format version 99, and this release reads up to 2"):
        open_run(folder)
    record.write_text("{")
    with pytest.raises(DfpipeError, match="damaged"):
        open_run(folder)


def test_a_run_takes_only_its_own_kind_of_clips():
    run = open_run(FIRST_FORMAT)
    for settings in (Settings(residual="signed"), Settings(crop="box"), Settings(faces="cascade")):
        with pytest.raises(DfpipeError, match="--crop aligned --residual wrapped --faces insightface"):
            run.require_settings(settings)
    replace(run, inputs=("frames",)).require_settings(Settings(residual="signed"))


def test_the_newest_run_is_the_last_to_finish(tmp_path):
    with pytest.raises(DfpipeError, match="no finished run"):
        newest_run(tmp_path)
    for name in "azm":
        untrained_run(tmp_path / name, "spectral")
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished" / "plan.json").write_text("{}")
    assert newest_run(tmp_path).path.name == "m"


def test_opening_a_run_loads_no_torch():
    script = "import sys, dfpipe.detector.runs, dfpipe.commands.scan; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_loading_a_run_imports_neither_timm_nor_the_compiler():
    script = (
        "import sys, dfpipe; dfpipe.load_detector(sys.argv[1], device='cpu');"
        "assert not {'timm', 'torch._dynamo'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, FIRST_FORMAT], check=True)
