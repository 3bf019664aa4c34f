import pytest
import timm
import torch

from dfpipe.detector.models.layers.resnet import SpectrumResNet


@pytest.mark.parametrize("depth", [18, 50])
def test_it_takes_the_weights_of_timm_and_gives_its_features(depth):
    torch.manual_seed(0)
    theirs = timm.create_model(f"resnet{depth}", in_chans=16, num_classes=0, zero_init_last=False).eval()
    ours, spectra = SpectrumResNet(depth, 64).eval(), torch.randn(2, 16, 40, 40)
    ours.load_state_dict(theirs.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(ours(spectra), theirs(spectra))
