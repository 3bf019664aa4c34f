"""A trained run and a browser, for the tests of `report` and `scan`."""

import functools
import shutil

import pytest
from training_data import synthetic_store

from dfpipe import train
from dfpipe.detector.runs import open_run

HOSTILE_NAMES = ["<script>x.mp4", "=1+1.mp4", "[red]\x1b[2J$\\bad{$.mp4"]


@functools.cache
def _store(base):
    return synthetic_store(base / "judging.zarr")


@functools.cache
def _trained(base, seed):
    return train(
        _store(base),
        model="spectral",
        size="tiny",
        epochs=12,
        seed=seed,
        pretrained=False,
        out=base / f"judging-{seed}",
    )


def fresh_run(tmp_path_factory, name="run", seed=0):
    """A copy, since reports and calibration write into their run."""
    folder = tmp_path_factory.mktemp("runs") / name
    return open_run(shutil.copytree(_trained(tmp_path_factory.getbasetemp(), seed).path, folder))


def text_in_browser(*pages):
    """Each page's text, once it has proved sound at desktop and at phone width."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on the PATH")
    texts, requests, problems = [], [], []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        tab = browser.new_context(offline=True).new_page()
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: problems.append(message.text))
        for page in pages:
            tab.goto(page.absolute().as_uri())
            for width in (1280, 375):
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
                assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert tab.locator("script").count() == 0
            texts.append(tab.inner_text("body"))
    assert len([url for url in requests if not url.startswith("data:")]) == len(pages)
    assert not problems
    return texts
