"""Finding the model that a GGUF file, or a folder or repository of them, stands for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tonearm.catalog.published import (
    ACE_TEXT,
    ACE_VAE,
    LFM3_AUDIO,
    MODEL_FILES,
    QWEN_FILES,
    RENDERER_FILES,
    WHISPER_FILES,
)
from tonearm.contracts.checkpoint import Checkpoint
from tonearm.errors import Error
from tonearm.weights import hub
from tonearm.weights.gguf import layouts, lfm3
from tonearm.weights.gguf.file import GgufFile
from tonearm.weights.gguf.package import Package

HUB_FILE = re.compile(r"([a-z0-9][\w.-]*/[a-z0-9][\w.-]*)(?::(\w+)|/(\w[\w./-]*))?", re.IGNORECASE)
ACE_REPO, LFM3_REPO = "Serveurperso/ACE-Step-1.5-GGUF", "LiquidAI/LFM3-Audio-2B-GGUF"
PLANNER_FOLDER, MMPROJ = "acestep-5Hz-lm", "clip"
_PINS = {LFM3_REPO.lower(): "fcfae9027c00a6f3f872c48a841cfeb77e2b5a1c"}
# Other layouts of Qwen3-TTS, which are refused before gigabytes are downloaded.
_UNREADABLE = ("serveurperso/qwen3-tts-gguf", "ggml-org/qwen3-tts-")
_PRECISION = re.compile(r"(.*?)(?:[-_.](i?q\d\w*|bf16|f16|f32|orig))?(?:\.gguf)?", re.DOTALL)
_PREFERRED = ["q8_0_v2", "q8_0", "bf16", "f16", "orig", "f32", "q6_k", "q5_k_m", "q4_k_m"]
_COMPANIONS = {
    "mmproj": MMPROJ,
    "vae": layouts.VAE,
    ACE_TEXT.subfolder.lower(): layouts.TEXT,
    PLANNER_FOLDER.lower(): layouts.PLANNER,
}


def holds_gguf(folder: Path) -> bool:
    return bool(_ggufs([path.name for path in folder.glob("*")]))


def is_on_hub(model: str) -> bool:
    """Whether a name that is no path has the form that `from_hub` takes."""
    match = HUB_FILE.fullmatch(model)
    return bool(match and "gguf" in model.lower() and not match[1].lower().endswith(".gguf"))


def from_path(path: Path) -> Checkpoint:
    """A file, or the one model among a folder's files."""
    home = Checkpoint("", "", (), path if path.is_dir() else path.parent)
    name = _choose(home, _names(home), str(path)) if path.is_dir() else path.name
    return _identify(_at(home, name))


def from_hub(model: str) -> Checkpoint:
    """`owner/repo`, `owner/repo:Q4_0` or `owner/repo/file.gguf`. What is in the cache wins."""
    match = HUB_FILE.fullmatch(model)
    assert match
    repo, precision, name = match.groups("")
    if repo.lower().startswith(_UNREADABLE):
        raise Error(f"{repo} has a layout that tonearm cannot read; {layouts.QWEN_ADVICE}.")

    def wanted(names: Sequence[str]) -> list[str]:
        if name.lower().endswith(".gguf"):
            return [other for other in names if other == name]
        below = (other for other in names if PurePosixPath(other).is_relative_to(name))
        models = (other for other in below if not _role(other, None))
        return [other for other in models if precision.lower() in ("", _split(other)[1])]

    home = Checkpoint("", "", (), repo=repo, revision=_PINS.get(repo.lower(), "main"))
    for place in (home, replace(home, revision="main")):
        if cached := wanted(_names(place)):
            return _identify(_at(place, _choose(place, cached, model)))
    if not name.lower().endswith(".gguf"):
        name = _choose(home, wanted(_ggufs(hub.list_files(repo, home.revision))), model)
    return _identify(_at(home, name))


def planner_of_size(size: str, renderer: Checkpoint) -> Checkpoint | None:
    """The one inside a packed renderer, or beside it."""
    own, stem = renderer.needs[-1], f"{PLANNER_FOLDER}-{size.upper()}"
    if own.gguf_files == renderer.gguf_files and own.subfolder == stem:
        return own
    beside = _companion(renderer, layouts.PLANNER, f"{stem}-Q8_0.gguf", ACE_REPO)
    is_published = not renderer.folder and renderer.repo.lower() == ACE_REPO.lower()
    if beside.gguf_files[0] in _names(renderer) or is_published:
        return beside if _split(beside.gguf_files[0])[0] == stem.lower() else None
    return None


def describe_storage(checkpoint: Checkpoint) -> dict[str, str]:
    """A line for each GGUF file of a model: whose layout it has, and its block types."""
    lines = {}
    for part in {part.gguf_files: part for part in (checkpoint, *checkpoint.needs)}.values():
        if part.gguf_files and isinstance(package := part.open(), Package):
            sizes = package.block_sizes().most_common()
            blocks = ", ".join(f"{size / 1e6:,.1f} MB of {name}" for name, size in sizes)
            names = " and ".join(path.name for path in package.paths)
            lines[names] = f"GGUF from {package.layout}, with {blocks}"
    return lines


def _identify(home: Checkpoint) -> Checkpoint:
    file = GgufFile(home.fetch() / home.gguf_files[0])
    layouts.check_layout(file)
    # A K-quant is off the 4-bit grid, so rounding it to that would cost as much again.
    blocks = {tensor.block.name for tensor in file.tensors.values() if not tensor.block.plain}
    home = replace(home, weights="int4" if "Q4_0" in blocks else "int8" if blocks else None)
    if file.architecture == lfm3.BACKBONE:
        # As Liquid AI pairs them: backbones below 8 bits go with the 8-bit mmproj.
        is_wide = _split(file.path.name)[1] in ("bf16", "f16", "f32")
        usual = f"mmproj-{file.path.name}"
        usual = usual if is_wide else f"{usual[: len(_split(usual)[0])]}-Q8_0.gguf"
        mmproj = _companion(home, MMPROJ, usual, LFM3_REPO)
        return _lfm3(
            replace(home, gguf_files=home.gguf_files + mmproj.gguf_files, repo=mmproj.repo)
        )
    if file.architecture == layouts.PLANNER:
        return replace(home, family="ace_step", files=MODEL_FILES)
    if file.architecture in (layouts.TEXT, layouts.VAE):
        raise Error(f"{home.name} is only a part of ACE-Step; give an acestep-v15 file beside it.")

    package = home.open()
    assert isinstance(package, Package)
    if "speech_tokenizer/model.safetensors" in package.tensors:
        return replace(home, family="qwen3_tts", files=QWEN_FILES)
    if "audio_tokenizer/model.safetensors" in package.tensors:
        return _lfm3(home)
    if file.architecture == layouts.OURS and "model.safetensors" in package.tensors:
        return replace(home, family="whisper", files=WHISPER_FILES)
    return _ace_step(home, package, is_whole=file.architecture != layouts.RENDERER)


def _lfm3(home: Checkpoint) -> Checkpoint:
    return replace(home, family="lfm3_audio", files=LFM3_AUDIO.files, notice=LFM3_AUDIO.notice)


def _ace_step(home: Checkpoint, package: Package, is_whole: bool) -> Checkpoint:
    def inside(folder: str, files: Sequence[str]) -> Checkpoint:
        return replace(home, family="ace_step", files=tuple(f"{folder}/{name}" for name in files))

    def claim(folder: str) -> tuple[int, bool, bool]:
        """audio.cpp makes a package name two renderers, though it need hold only one."""
        count = len(package.tensors.get(f"{folder}/model.safetensors", ()))
        variant = folder.removeprefix("acestep-v15-")
        return count, variant in package.paths[0].name.lower(), variant == "turbo"

    paths = [PurePosixPath(name) for name in package.tensors]
    if not (renderers := [str(path.parent) for path in paths if path.name == layouts.SILENCE]):
        raise Error(f"{home.name} holds none of Qwen3-TTS, ACE-Step and LFM3-Audio.")
    text, vae = (part.at(Path()).files for part in (ACE_TEXT, ACE_VAE))
    if is_whole:
        planners = (str(path.parent) for path in paths if str(path).startswith(PLANNER_FOLDER))
        needs = (
            inside(ACE_TEXT.subfolder, text),
            inside(ACE_VAE.subfolder, vae),
            inside(next(planners, PLANNER_FOLDER), MODEL_FILES),
        )
    else:
        needs = (
            _companion(home, layouts.TEXT, f"{ACE_TEXT.subfolder}-Q8_0.gguf", ACE_REPO, text),
            _companion(home, layouts.VAE, "vae-BF16.gguf", ACE_REPO, vae),
            _companion(home, layouts.PLANNER, f"{PLANNER_FOLDER}-1.7B-Q8_0.gguf", ACE_REPO),
        )
    return replace(inside(max(renderers, key=claim), RENDERER_FILES), needs=needs)


def _companion(
    home: Checkpoint, role: str, usual: str, repo: str, files: tuple[str, ...] = MODEL_FILES
) -> Checkpoint:
    """The best file for a role beside the model. With none, it is `usual`, from `repo`."""
    place, model = PurePosixPath(home.gguf_files[0]).parent, _split(usual)[0]
    names = [name for name in _names(home) if PurePosixPath(name).parent == place]
    name = min(
        (name for name in names if _role(name, home.folder) == role),
        key=lambda name: (name != str(place / usual), _split(name)[0] != model, _rank(name)),
        default=str(place / usual),
    )
    source = replace(home, repo=repo if home.folder else home.repo, needs=())
    return replace(_at(source, name), family="ace_step", files=files)


def _choose(home: Checkpoint, names: Sequence[str], asked: str) -> str:
    """One model's best precision. Of several renderers, turbo is the default here as elsewhere."""
    names = [name for name in names if not _role(name, home.folder)] or names
    names = [name for name in names if _split(name)[0] == "acestep-v15-turbo"] or names
    best = {_split(name)[0]: name for name in sorted(names, key=_rank, reverse=True)}
    if not best:
        raise Error(f"{asked} has no such GGUF file.")
    if len(best) > 1:
        example = _at(home, min(best.values(), key=lambda name: "qwen3-tts" not in name)).name
        raise Error(f"{asked} holds {len(best)} models; name one file, such as {example}.")
    return best.popitem()[1]


def _at(home: Checkpoint, name: str) -> Checkpoint:
    """Its name finds it again from any folder."""
    address = str(home.folder / name) if home.folder else f"{home.repo}/{name}"
    return replace(home, name=address, gguf_files=(name,))


def _names(home: Checkpoint) -> list[str]:
    """Of the GGUF files that are on this machine."""
    if home.folder:
        return _ggufs([path.name for path in home.folder.glob("*")])
    return _ggufs(hub.cached_files(home.repo, home.revision))


def _ggufs(names: Sequence[str]) -> list[str]:
    """Without the hidden twins that macOS leaves on other systems' disks."""
    return sorted(name for name in names if name.lower().endswith(".gguf") and name[0] != ".")


def _role(name: str, folder: Path | None) -> str:
    """Which companion a file is, if any: by its published name, or else by its header."""
    for start, role in _COMPANIONS.items():
        if _split(name)[0].startswith(start):
            return role
    with suppress(Error):
        if folder and (kind := GgufFile(folder / name).architecture) in _COMPANIONS.values():
            return kind
    return ""


def _split(name: str) -> tuple[str, str]:
    """A file's model and precision, in lower case."""
    match = _PRECISION.fullmatch(PurePosixPath(name).name.lower())
    assert match
    return match[1], match[2] or ""


def _rank(name: str) -> int:
    precision = _split(name)[1]
    return _PREFERRED.index(precision) if precision in _PREFERRED else len(_PREFERRED)
