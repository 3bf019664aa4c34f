"""Data flows one way, and commands load only what they use."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEAVY = {"torch", "dask", "distributed", "onnxruntime", "av"}


def modules(package):
    files = sorted((ROOT / package).rglob("*.py"))
    return {".".join(f.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): f for f in files}


def loaded_by(code):
    script = f"import sys\ntry:\n    {code}\nexcept SystemExit:\n    pass\nprint('loaded', *sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return {name.partition(".")[0] for name in output.rpartition("loaded")[2].split()}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_the_pipeline_knows_no_detector_and_loads_torch_only_for_the_gpu():
    files = modules("pipeline")
    assert not {"detector", "dfpipe"} & {
        name.partition(".")[0] for f in files.values() for name in imported_by(f)
    }
    del files["pipeline.spectrum_torch"]
    assert not {"torch", "detector"} & loaded_by(f"import {', '.join(files)}")


def test_the_detector_loads_no_decoder_face_model_or_dask():
    assert HEAVY & loaded_by(f"import {', '.join(modules('detector'))}") == {"torch"}


def test_help_and_the_api_load_nothing_heavy():
    assert not {*HEAVY, "numpy"} & loaded_by("import cli; cli.main(['extract', '--help'])")
    assert not {*HEAVY, "numpy"} & loaded_by("import cli; cli.main(['train', '--bogus'])")
    assert not HEAVY & loaded_by("import dfpipe")
