import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from stores import make_clip

import dfpipe
from dfpipe.errors import TransientError
from dfpipe.pipeline.spectrum import device as spectrum_device
from dfpipe.pipeline.spectrum.gpu import spectrum_torch

RESIDUALS = ["wrapped", "signed"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def obvious_spectrum(frames, residual):
    padded = np.pad(frames, [(0, 0), (2, 2), (2, 2), (0, 0)], mode="edge").astype(np.float64)
    difference = frames - np.median(sliding_window_view(padded, (5, 5), axis=(1, 2)), axis=(-2, -1))
    if residual == "wrapped":
        gray = np.round(difference % 256 @ [0.299, 0.587, 0.114])
    else:
        gray = difference @ [0.299, 0.587, 0.114]
    return np.abs(np.fft.fft(gray, axis=0))[:16] / 32


def noise(seed, height=24, width=20, levels=256):
    return np.random.default_rng(seed).integers(0, levels, (32, height, width, 3), np.uint8)


@pytest.mark.parametrize("residual", RESIDUALS)
@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 70), st.integers(1, 70), st.sampled_from([3, 256]))
def test_it_equals_the_obvious_version(residual, seed, height, width, levels):
    frames = noise(seed, height, width, levels)
    result, expected = dfpipe.spectrum(frames, residual=residual), obvious_spectrum(frames, residual)
    assert (result.dtype, result.shape) == (np.float16, (16, height, width))
    # OpenCV rounds a rare gray value the other way, and each of those moves a bin by up to 1/32.
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=3 / 32 if residual == "wrapped" else 1e-4)
    assert np.abs(result - expected).mean() < 0.02


@pytest.mark.parametrize("residual", RESIDUALS)
@pytest.mark.parametrize("cycles", [1, 5, 15])
def test_a_flickering_pixel_peaks_in_its_bin(residual, cycles):
    frames = np.full((32, 9, 9, 3), 60, np.uint8)
    frames[:, 4, 6] = np.round(110 + 40 * np.cos(2 * np.pi * cycles * np.arange(32) / 32))[:, None]
    result = dfpipe.spectrum(frames, residual=residual)
    assert result[1:, 4, 6].argmax() + 1 == cycles
    assert result[[0, cycles], 4, 6] == pytest.approx([50, 20], abs=0.3)
    assert np.count_nonzero(result.any(axis=0)) == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("residual", RESIDUALS)
def test_the_torch_kernel_equals_the_opencv_one(residual, device):
    clips = np.stack([noise(0), noise(1, levels=3)])
    result = spectrum_torch(torch.from_numpy(clips).to(device), residual=residual).cpu().numpy()
    expected = [dfpipe.spectrum(clip, residual=residual) for clip in clips]
    np.testing.assert_allclose(result, expected, rtol=2e-3, atol=1e-4)


def test_batches_for_a_device_keep_each_clips_spectrum(monkeypatch):
    monkeypatch.setattr(spectrum_device, "choose_device", lambda _: "cpu:0")  # torch's kernel, with no GPU
    clips = [make_clip(noise(seed), residual="signed") for seed in range(6)]
    assert list(spectrum_device.with_spectra(clips, "wrapped", "cuda")) == clips
    for clip in clips:
        np.testing.assert_allclose(clip.spectrum, dfpipe.spectrum(clip.frames), rtol=2e-3, atol=1e-4)


def test_a_full_gpu_fails_the_video_for_now_and_never_changes_its_kernel(monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(spectrum_device, "choose_device", lambda _: "cpu:0")
    monkeypatch.setattr("dfpipe.pipeline.spectrum.gpu.spectrum_torch", full)
    with pytest.raises(TransientError, match="--device cpu"):
        list(spectrum_device.with_spectra([make_clip(noise(0))], "wrapped", "cuda"))


@pytest.mark.parametrize("frames", [noise(0)[:16], noise(0).astype(np.float32), noise(0)[..., 0]])
def test_other_arrays_are_refused(frames):
    with pytest.raises(dfpipe.DfpipeError, match="must be uint8"):
        dfpipe.spectrum(frames)
