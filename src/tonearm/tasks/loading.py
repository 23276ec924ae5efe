"""`tonearm.load`: from a name or a path to a model that is ready for requests."""

from typing import Any

from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.files import PathLike
from tonearm.tasks.choice import uses_cuda


def load(
    model: PathLike | None = None,
    *,
    device: str | None = None,
    weights: str | None = None,
    kv_cache: str | None = None,
    random_weights: bool = False,
    max_batch: int | None = None,
    planner: PathLike | None = None,
    lora: PathLike | None = None,
    lora_strength: float | None = None,
) -> Any:
    """Load a model by catalog name, hub id or path: a `Speaker`, `Transcriber`, `Composer` or
    `Assistant`.

    With a speech series' name or none, each request picks the checkpoint that it needs, which is
    loaded then. `weights` is "fp32", "bf16", "int8" (a CPU's default) or "int4", and `kv_cache` is
    "fp32" or "bf16". `random_weights` builds the full-size model with no download, for timing. At
    most `max_batch` pieces of text, windows of audio or songs run at once. The last three options
    are ACE-Step's: a planner's size or folder, and an adapter with its strength.
    """
    device = device and str(device)
    options = LoadOptions(
        device, weights, random_weights, max_batch, planner, lora, lora_strength, kv_cache
    )
    checkpoint = None if model is None else resolve(sized(model, device))
    if checkpoint and checkpoint.family == "whisper":
        from tonearm.tasks.transcription.transcriber import Transcriber

        return Transcriber(checkpoint, options)
    if checkpoint and checkpoint.family == "wav2vec2":
        from tonearm.tasks.transcription.aligner import Aligner

        return Aligner(checkpoint, options)
    if checkpoint and checkpoint.family == "ace_step":
        from tonearm.tasks.music.composer import Composer

        loaded: Any = Composer(checkpoint, options)
    elif model and checkpoint and checkpoint.family == "lfm3_audio":
        from tonearm.tasks.conversation.assistant import Assistant

        loaded = Assistant(model, options)
    else:
        from tonearm.tasks.speech.speaker import Speaker

        loaded = Speaker(model, options)
    loaded.load()
    return loaded


def default_whisper(device: str | None, translate: bool = False) -> str:
    if uses_cuda(device):
        return "whisper-large-v3" if translate else "whisper-large-v3-turbo"
    return "whisper-base"


def sized(model: PathLike, device: str | None) -> PathLike:
    """The name "whisper" means the size that suits the device."""
    is_unsized = isinstance(model, str) and model.strip().lower() == "whisper"
    return default_whisper(device) if is_unsized else model
