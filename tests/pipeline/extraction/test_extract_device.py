"""`extract` settles its device once, by the probe that every command uses."""

import pytest
from videos import encode, swaying

import dfpipe
from dfpipe import devices
from dfpipe.pipeline.extraction import run
from dfpipe.pipeline.workers import WorkerPool


@pytest.fixture
def extract(tmp_path, monkeypatch):
    """On a machine that seems to have a GPU."""
    encode(tmp_path / "mine/a.mp4", swaying(32))
    monkeypatch.setattr(devices, "_may_have_gpu", lambda: True)
    devices.choose_device.cache_clear()
    yield lambda **options: dfpipe.extract(
        tmp_path / "mine", out=tmp_path / "store", faces="cascade", **options
    )
    devices.choose_device.cache_clear()


def test_a_gpu_that_does_not_work_is_named_and_fails_no_video(extract, monkeypatch, capsys):
    monkeypatch.setattr(devices, "_try_operation", lambda _: "no kernel image is available")
    with pytest.raises(dfpipe.DfpipeError, match=r"no kernel image.*--device cpu"):
        extract(workers=0, device="cuda")
    assert [video.status for video in extract(workers=0).videos] == ["ok"]
    assert capsys.readouterr().err.count("Using the CPU") == 1
    monkeypatch.setattr(run, "choose_device", None)  # with nothing to do, it does not ask
    assert extract().num_missing == 0


@pytest.mark.parametrize(
    ("options", "device"),
    [({}, "cuda"), ({"scheduler": "unused"}, "cpu"), ({"scheduler": "unused", "device": "cuda"}, "cuda")],
)
def test_every_job_gets_the_same_device(extract, monkeypatch, options, device):
    def stop(work, *_):
        raise InterruptedError(work.device, bool(work.setup))

    monkeypatch.setattr(devices, "_try_operation", lambda _: None)
    monkeypatch.setattr(run, "_extract_videos", stop)
    with pytest.raises(InterruptedError) as stopped:
        extract(**options)
    assert stopped.value.args == (device, device == "cuda")


def test_a_workers_setup_is_no_stall_and_its_error_reaches_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("DFPIPE_STALL_SECONDS", "0.5")
    (tmp_path / "starting.py").write_text(
        "import time, dfpipe\ndef slow(): time.sleep(1)\ndef broken(): raise dfpipe.DfpipeError('no GPU')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with WorkerPool() as pool:
        assert list(pool.stream("builtins:range", 2, setup="starting:slow")) == [0, 1]
        with pytest.raises(dfpipe.DfpipeError, match="no GPU"):
            list(pool.stream("builtins:range", 2, setup="starting:broken"))
