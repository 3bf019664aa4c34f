"""`extract` with real workers and real signals."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from videos import make_folder

import dfpipe
from dfpipe.errors import TransientError
from dfpipe.pipeline.extraction.context import JobContext
from dfpipe.pipeline.extraction.executors import open_executor
from dfpipe.pipeline.store.staging import Staging, open_staging
from dfpipe.pipeline.workers import WorkerPool
from dfpipe.records import Settings

BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("videos") / "mine", num_pairs=4, num_frames=64)


@pytest.fixture(scope="module")
def uninterrupted(videos, tmp_path_factory):
    return contents(
        dfpipe.extract(videos, out=tmp_path_factory.mktemp("store"), faces="cascade", workers=0).store
    )


@pytest.fixture
def start():
    """Starts programs, and kills whatever is left of them."""
    started = []

    def start(program, *arguments, **environment):
        command = [BIN / program, *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(psutil.Popen(command, env=os.environ | environment, **options))
        return started[-1]

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.communicate()


@pytest.fixture
def extract(start, videos, tmp_path):
    def extract(*options, **environment):
        arguments = "extract", "--dataset", videos, "--out", tmp_path / "store", "--faces=cascade"
        return start("dfpipe", *arguments, *options, **environment)

    return extract


def contents(store):
    return {path.relative_to(store): path.is_file() and path.read_bytes() for path in store.rglob("*")}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def published(tmp_path):
    return len(list(tmp_path.glob("store/videos/*/*/")))


def finish(process):
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 0 and "Traceback" not in output, output
    return output


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_after_kills_at_random_moments_the_store_is_the_same(extract, tmp_path, uninterrupted):
    moments = random.Random(0)
    for count in (0, 2, 4):
        process = extract("--workers=1")
        wait_for(lambda count=count: (tmp_path / "store").exists() and published(tmp_path) >= count)
        time.sleep(moments.uniform(0, 0.2))
        family = process.children(recursive=True)
        process.kill()
        process.wait()
        wait_for(lambda family=family: all(map(is_gone, family)))
    finish(extract("--workers=1"))
    assert contents(tmp_path / "store") == uninterrupted


def test_it_listens_on_loopback_and_ctrl_c_leaves_no_process(extract, tmp_path):
    process = extract("--workers=2")
    wait_for(lambda: published(tmp_path))
    family = [process, *process.children(recursive=True)]
    sockets = [link for member in family for link in member.net_connections("inet")]
    process.send_signal(signal.SIGINT)
    assert {link.laddr.ip for link in sockets} == {"127.0.0.1"} and len(family) == 3
    output = process.communicate(timeout=30)[0]
    assert process.returncode == 1 and "Traceback" not in output
    assert all(map(is_gone, family)) and not (tmp_path / "store/.staging").exists()
    assert dfpipe.info(tmp_path / "store", verify=True).damaged == []


def test_two_commands_and_a_reader_share_a_store(extract, tmp_path, uninterrupted):
    processes = [extract("--workers=0", "--max-clips=1"), extract("--workers=0")]
    wait_for(lambda: published(tmp_path))
    while any(process.poll() is None for process in processes):
        store = dfpipe.open_store(tmp_path / "store")
        assert all(clip.spectrum.any() for video in store.videos() for clip in store.clips(video))
        time.sleep(0.1)
    for process in processes:
        finish(process)
    assert [video.num_clips for video in dfpipe.info(tmp_path / "store", verify=True).videos] == [2] * 8
    pixels = [
        {p: data for p, data in it.items() if p.parts[0] == "videos"}
        for it in (contents(store.path), uninterrupted)
    ]
    assert pixels[0] == pixels[1]


def test_another_hosts_work_is_cleared_only_once_it_is_old(tmp_path):
    live, dead = (tmp_path / ".staging" / f"other-host+1+{name}" for name in ("live", "dead"))
    live.mkdir(parents=True)
    dead.mkdir()
    os.utime(dead, (0, 0))
    with open_staging(tmp_path):
        assert live.exists() and not dead.exists()


def test_a_pipe_fails_at_once_and_is_tried_again(videos, tmp_path):
    folder = tmp_path / "mine"
    folder.mkdir()
    shutil.copy(videos / "real/r.mp4", folder / "fine.mp4")
    os.mkfifo(folder / "stalled.mp4")
    options = {"out": tmp_path / "store", "faces": "cascade"}
    fine, stalled = dfpipe.extract(folder, workers=1, **options).videos
    assert (fine.status, stalled.status) == ("ok", "failed") and "pipe" in stalled.reason
    (folder / "stalled.mp4").unlink()
    shutil.copy(videos / "real/rr.mp4", folder / "stalled.mp4")
    assert [video.status for video in dfpipe.extract(folder, workers=0, **options).videos] == ["ok", "ok"]


def test_a_crash_or_a_hang_fails_only_its_job_and_a_passing_one_fails_none(tmp_path, monkeypatch):
    monkeypatch.setenv("DFPIPE_STALL_SECONDS", "2")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "crashing.py").write_text(
        "import os, signal, time\n"
        "def job(work, name):\n"
        "    first = not (work.root / name).exists()\n"
        "    (work.root / name).touch()\n"
        "    if name == 'always' or (name == 'once' and first):\n"
        "        os.kill(os.getpid(), signal.SIGSEGV)\n"
        "    time.sleep(1000 * (name == 'hang'))\n"
        "    yield 1 / (name != 'bug')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    work = JobContext(tmp_path, Staging(tmp_path, tmp_path), Settings(), "cpu", None)
    with open_executor(work, ".", workers=2, scheduler=None, num_jobs=5) as run:
        results = dict(run("crashing:job", ["a", "always", "once", "bug", "hang", "b"]))
    assert {name for name, result in results.items() if result != 1} == {"always", "bug", "hang"}
    assert "crashed" in str(results["always"]) and "ZeroDivisionError" in str(results["bug"])
    assert str(results["hang"]) == "reading it made no progress for 2 s"
    assert "yield 1 / (name" in Path(str(results["bug"]).rpartition(" is in ")[2]).read_text()


def test_one_video_takes_one_child_and_no_dask(videos, tmp_path, monkeypatch):
    (tmp_path / "one.csv").write_text(f"path\n{videos}/real/r.mp4\n")
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    monkeypatch.setitem(sys.modules, "dfpipe.pipeline.extraction.cluster", None)
    [video] = dfpipe.extract(tmp_path / "one.csv", out=tmp_path / "store", faces="cascade").videos
    assert video.num_clips == 2 and len(started) == 1 and started[0].poll() is not None


def test_children_are_kept_between_calls_and_end_with_their_pool():
    before = set(psutil.Process().children())
    with WorkerPool() as children:
        assert [list(children.stream("builtins:range", count)) for count in (2, 9)] == [[0, 1], [*range(9)]]
        [child] = set(psutil.Process().children()) - before
    assert is_gone(child)
    with pytest.raises(TransientError):
        list(children.stream("builtins:range", 1))


def test_a_cluster_that_loses_a_worker_gives_the_same_store(start, extract, tmp_path, uninterrupted):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"],
    )
    start("dask", "scheduler", f"--port={port}", *local)
    workers = [start("dask", "worker", address, "--nthreads=1", "--no-nanny", *local) for _ in range(2)]
    for worker in workers:
        next(line for line in worker.stdout if "Registered to" in line)

    work = JobContext(tmp_path, Staging(tmp_path, tmp_path), Settings(), "cpu", None)
    for wrong, problem in [
        (replace(work, root=tmp_path / "private"), "does not see the data"),
        (replace(work, stage=Staging(tmp_path, tmp_path / "private")), "does not see the store"),
        (replace(work, face_model=tmp_path / "private"), "does not see the face model"),
        (replace(work, version="0.0.1"), "not 0.0.1"),
    ]:
        with (
            pytest.raises(dfpipe.DfpipeError, match=problem),
            open_executor(wrong, ".", workers=None, scheduler=address, num_jobs=1),
        ):
            pass

    process = extract(f"--scheduler={address}")
    wait_for(lambda: published(tmp_path))
    workers[0].kill()
    assert "8 ok" in finish(process)
    assert contents(tmp_path / "store") == uninterrupted
    assert workers[1].children() == []

    shutil.rmtree(tmp_path / "store")
    process = extract(f"--scheduler={address}", DFPIPE_STALL_SECONDS="3")
    wait_for(lambda: published(tmp_path))
    workers[1].kill()
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 1 and "no workers left" in output and "Traceback" not in output
