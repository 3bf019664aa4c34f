"""Data flows one way, and commands load only what they use."""

import ast
import inspect
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import dfpipe

ROOT = Path(__file__).parents[1]
HEAVY = {"torch", "dask", "distributed", "onnxruntime", "av"}


def modules(package):
    files = sorted((ROOT / package).rglob("*.py"))
    names = (
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for file in files
    )
    assert len(files) > 20
    return {f"dfpipe.{name}": file for name, file in zip(names, files, strict=True)}


def loaded_by(code):
    script = f"import sys\ntry:\n    {code}\nexcept SystemExit:\n    pass\nprint('loaded', *sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    return {name.partition(".")[0] for name in output.rpartition("loaded")[2].split()}


def imported_by(file):
    """Inside functions too, but not for type checking alone."""
    tree = ast.parse(file.read_text())
    tree.body = [
        it for it in tree.body if not (isinstance(it, ast.If) and ast.unparse(it.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_the_pipeline_knows_no_detector_and_loads_torch_only_for_the_gpu():
    files = modules("pipeline")
    imported = {name for file in files.values() for name in imported_by(file)}
    assert "dfpipe.records" in imported
    assert not [
        name for name in imported if name.startswith(("dfpipe.detector", "dfpipe.api", "dfpipe.commands"))
    ]
    del files["dfpipe.pipeline.spectrum.gpu"]
    assert "torch" not in loaded_by(f"import {', '.join(files)}")


def test_the_detector_loads_no_decoder_face_model_or_dask():
    assert HEAVY & loaded_by(f"import {', '.join(modules('detector'))}") == {"torch"}


def test_no_modules_import_each_other():
    shared = {f"dfpipe.{file.stem}": file for file in (ROOT / "src/dfpipe").glob("[a-z]*.py")}
    commands = {f"dfpipe.commands.{file.stem}": file for file in (ROOT / "src/dfpipe/commands").glob("*.py")}
    files = modules("pipeline") | modules("detector") | shared | commands
    TopologicalSorter({name: set(imported_by(file)) & files.keys() for name, file in files.items()}).prepare()


def test_help_and_the_api_load_nothing_heavy():
    assert not {*HEAVY, "numpy"} & loaded_by("from dfpipe import cli; cli.main(['extract', '--help'])")
    assert not {*HEAVY, "numpy"} & loaded_by("from dfpipe import cli; cli.main(['train', '--bogus'])")
    assert not HEAVY & loaded_by("import dfpipe; dfpipe.open_store")


@pytest.mark.parametrize("name", [name for name in dfpipe.__all__ if name.islower()] + ["ClipDataset"])
def test_help_documents_each_argument(name):
    function = getattr(dfpipe, name)
    sections = ["Raises", *["Returns"] * name.islower(), *inspect.signature(function).parameters]
    assert not [section for section in sections if f"{section}:" not in function.__doc__]
