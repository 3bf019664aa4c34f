"""The authors' PwTF, FTCN and GenD checkpoints, read into a run."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from dfpipe.detector.models import model_class
from dfpipe.detector.models.gend.model import Gend, from_authors
from dfpipe.detector.run_folder import finish_run, lock_folder, place_for_run, start_run
from dfpipe.detector.runs import CALIBRATION_FILE, WEIGHTS_FILE, Run, open_run, publish_run
from dfpipe.detector.weights import save_weights
from dfpipe.errors import DfpipeError
from dfpipe.files import file_sha256, replace_file, writing_to
from dfpipe.options import ImportWeightsOptions
from dfpipe.records import Settings

# Each rule rewrites one of our key names a step towards the authors', and they apply in order.
_TRUNK = [
    (r"^trunk\.s1\.conv", "resnet.s1.pathway0_stem.conv"),
    (r"^trunk\.s1\.norm", "resnet.s1.pathway0_stem.bn.0"),
    (r"^(trunk\.s[34]\.0\.(b|shortcut)\.norm)", r"\1.0"),  # a pool follows these
    (r"^trunk\.(s\d)\.(\d)\.shortcut", r"resnet.\1.pathway0_res\2.branch1"),
    (r"^trunk\.(s\d)\.(\d)\.", r"resnet.\1.pathway0_res\2.branch2."),
    (r"(branch1|branch2\.[abc])\.conv", r"\1"),
    (r"(branch1|branch2\.[abc])\.norm", r"\1_bn"),
]
_ENCODER = [
    (r"block\.attention_norm", "transformer.layers.0.0.fn.norm"),
    (r"block\.qkv", "transformer.layers.0.0.fn.fn.to_qkv"),
    (r"block\.project", "transformer.layers.0.0.fn.fn.to_out.0"),
    (r"block\.mlp_norm", "transformer.layers.0.1.fn.norm"),
    (r"block\.mlp", "transformer.layers.0.1.fn.fn.net"),
    (r"class_token$", "cls_token"),
    (r"positions$", "pos_embedding"),
]
_FTCN = [(r"^tte\.norm", "tte.mlp_head.0"), (r"^head", "tte.mlp_head.1"), (r"^tte", "resnet.head.time_T")]
_PWTF = [
    (r"^resnet", "model.resnet"),
    (r"^frequency\.resnet", "model_ft.whole_resnet"),
    (r"^frequency\.to_global", "model_ft.fn"),
    (r"^frequency\.to_part", "frequency.blenders.4.output"),
    (r"^frequency\.blenders\.(\d)\.output\.0", r"model_ft.oconv\1.conv1"),
    (r"^frequency\.blenders\.(\d)\.output\.2", r"model_ft.oconv\1.conv2"),
    *((rf"^frequency\.blenders\.{tap}\.whole", f"model_ft.attn_{tap + 1}.conv0") for tap in range(4)),
    *((rf"^frequency\.blenders\.{tap}\.parts", f"model_ft.attn_{tap + 1}.convs") for tap in range(4)),
    *((rf"^frequency\.apm\.stages\.{tap}", f"model_ft.APN.localization.conv{tap + 1}") for tap in range(5)),
    (r"^frequency\.apm\.head", "model_ft.APN.region_proposal"),
    (r"^embed_global", "tte.freq_embedding"),
    (r"^tte\.norm", "tte.LN"),
    (r"^tte", "TTE.time_T"),
    (r"^ste\.embed_part\.0", "STE.freq_embedding"),
    (r"^ste\.embed_part\.1", "ste.freq_embedding.0"),
    (r"^ste\.embed_part\.2", "ste.freq_embedding.1"),
    (r"^ste\.embed_pixel", "ste.spatial_proj"),
    (r"^ste\.class_position", "ste.cls_token_pos"),
    (r"^ste\.part_marker", "ste.fre_pos"),
    (r"^ste\.output", "ste.mlp_head"),
    (r"^auxiliary\.spatial", "ste.mlp_head_ste"),
    (r"^ste", "STE.spatial_T"),
    (r"^head", "MLP"),
]
_RULES = {"pwtf": _TRUNK + _ENCODER + _PWTF, "ftcn": _TRUNK + _ENCODER + _FTCN}
# The release has no weights for these two training heads, which scoring never uses. They start at zero.
_UNRELEASED = ("auxiliary.global.", "auxiliary.parts.")
_REMEDY = "give the authors' PwTF checkpoint, FTCN's ftcn_tt.pth or GenD's model.safetensors, as downloaded"


def import_weights(options: ImportWeightsOptions) -> Run:
    path, folder, overwrite = Path(options.file), Path(options.out), options.overwrite
    place_for_run(folder, overwrite=overwrite)
    run, state = _gend(path) if path.suffix.lower() == ".safetensors" else _pwtf_or_ftcn(path)
    with lock_folder(folder):
        start_run(place := place_for_run(folder, overwrite=overwrite))
        if state:
            save_weights(state, place)
        else:  # as it is, so that its hash stays the published one
            with writing_to(place):
                shutil.copyfile(path, place / WEIGHTS_FILE)
        # Others' measurements speak for the authors' own file, and for no other of its shape.
        if run.ready and file_sha256(place / WEIGHTS_FILE) == run.weights_sha256:
            replace_file(place / CALIBRATION_FILE, (run.path / CALIBRATION_FILE).read_bytes())
        publish_run(replace(run, path=place, started_from=str(path.resolve())), [])
        return finish_run(place, folder)


def _gend(path: Path) -> tuple[Run, None]:
    run = open_run("gend")
    try:
        theirs = load_file(path)
    except (OSError, SafetensorError) as error:
        raise DfpipeError(f"{path} is missing, cut off or no safetensors file: {_REMEDY}.") from error
    with torch.device("meta"):
        ours = Gend(Gend.preset("paper")).state_dict()
    _check(from_authors(theirs), {key: key for key in ours}, ours, "gend", path)
    return run, None


def _pwtf_or_ftcn(path: Path) -> tuple[Run, dict[str, Tensor]]:
    theirs = _read(path)
    name = (
        "pwtf" if any(key.startswith(("model.", "model_ft.", "TTE.", "STE.")) for key in theirs) else "ftcn"
    )
    kind = model_class(name)
    config = kind.presets["paper"].model_copy(update={"release_token_order": True} if name == "pwtf" else {})
    with torch.device("meta"):
        ours = kind(config).state_dict()
    state = _converted(theirs, ours, name, path)
    run = Run(
        path=path,
        model=name,
        size="paper",
        config=config.model_dump(mode="json"),
        inputs=kind.inputs,
        settings=Settings(crop="aligned", residual="wrapped", faces="insightface"),
        datasets=("ff++",),
        methods=("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures"),
        compressions=("c23",),
        seen_splits={"ff++": ("train", "val")},
    )
    return run, state


def _authors_key(key: str, model: str) -> str:
    for pattern, replacement in _RULES[model]:
        key = re.sub(pattern, replacement, key)
    return key


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise DfpipeError(f"There is no file {path}: {_REMEDY}.")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch lets through whatever its unpickler meets in a foreign file
        raise DfpipeError(f"{path} is cut off, or holds something other than weights: {_REMEDY}.") from error
    named = contents.items() if isinstance(contents, dict) else ()
    if not named or not all(isinstance(key, str) and isinstance(value, Tensor) for key, value in named):
        raise DfpipeError(f"{path} is not a bare state dict: {_REMEDY}.")
    if all(key.startswith("module.") for key in contents):
        return {key.removeprefix("module."): value for key, value in named}
    return contents


def _converted(
    theirs: dict[str, Tensor], ours: dict[str, Tensor], model: str, path: Path
) -> dict[str, Tensor]:
    keys = {_authors_key(key, model): key for key in ours if not key.startswith(_UNRELEASED)}
    _check(theirs, keys, ours, model, path)
    state = {key: torch.zeros(like.shape) for key, like in ours.items() if key.startswith(_UNRELEASED)}
    return state | {key: theirs.pop(name).to(ours[key].dtype) for name, key in keys.items()}


def _check(
    theirs: dict[str, Tensor], keys: dict[str, str], ours: dict[str, Tensor], model: str, path: Path
) -> None:
    """`keys` maps their names to ours."""
    shared = [key for key in keys if key in theirs]
    if not shared:
        raise DfpipeError(f"{path} has none of PwTF's or FTCN's keys, nor GenD's: {_REMEDY}.")
    faults = {
        "missing": [key for key in keys if key not in theirs],
        "left over": [key for key in theirs if key not in keys],
        "of the wrong shape": [key for key in shared if theirs[key].shape != ours[keys[key]].shape],
        "not finite": [key for key in shared if not theirs[key].isfinite().all()],
    }
    found = [
        f"{len(names)} {'key is' if len(names) == 1 else 'keys are'} {fault} ({', '.join(names[:3])})"
        for fault, names in faults.items()
        if names
    ]
    if found:
        raise DfpipeError(f"{path} does not fit {model}, as {' and '.join(found)}: {_REMEDY}.")
