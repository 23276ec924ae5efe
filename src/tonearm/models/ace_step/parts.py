"""ACE-Step's five parts: where each one's files are, and how it is built from them."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from tonearm.catalog.published import CATALOG
from tonearm.catalog.resolve import resolve_planner
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.song_plan import MAX_SECONDS
from tonearm.errors import Error
from tonearm.files import user_path
from tonearm.folder import Folder
from tonearm.kernels.ops import Ops
from tonearm.models.ace_step.config import (
    FRAMES_PER_SECOND,
    LATENT,
    PLANNERS,
    TEXT_ENCODER,
    LanguageConfig,
    RendererConfig,
    VaeConfig,
)
from tonearm.models.ace_step.constraints import Rules
from tonearm.models.ace_step.dit import DiT
from tonearm.models.ace_step.encoders import Conditioner, LanguageModel
from tonearm.models.ace_step.planner import Planner
from tonearm.models.ace_step.prompts import MAX_CAPTION_TOKENS, Prompts
from tonearm.models.ace_step.vae import Vae
from tonearm.runtime.offload import Part
from tonearm.text.tokenizer import QwenTokenizer, StandInTokenizer
from tonearm.weights.lora import Adapted, Adapter
from tonearm.weights.stored import PackedTensors, open_tensors
from tonearm.weights.tensors import RandomTensors, Source, Weights

QWEN_VOCABULARY = 151_643
MAX_FRAMES = FRAMES_PER_SECOND * MAX_SECONDS


class Parts:
    """Nothing is downloaded or read until a part is asked for."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: LoadOptions,
        ops: Ops,
        max_songs: int,
        cache: torch.dtype | None = None,
    ) -> None:
        if not checkpoint.needs:
            raise Error(
                f"{checkpoint.name} is only a planner; name it as an ACE-Step model's planner."
            )
        self._renderer, (self._text, self._vae, self.planner_checkpoint) = (
            checkpoint,
            checkpoint.needs,
        )
        if options.planner is not None:
            self.planner_checkpoint = resolve_planner(options.planner, checkpoint)
        self._is_random, self._ops, self._max_songs = options.random_weights, ops, max_songs
        self._cache, self._adapter = cache, None
        if options.lora is not None:
            strength = 1 if options.lora_strength is None else options.lora_strength
            self._adapter = Adapter(user_path(options.lora), strength)
        if checkpoint in CATALOG:
            self.variant = checkpoint.name
            self.config = RendererConfig.published("turbo" in self.variant, "xl" in self.variant)
        else:
            self.variant = checkpoint.variant
            folder = checkpoint.open(checkpoint.files[:1])
            self.config = RendererConfig.read(folder / checkpoint.subfolder)

        # Below 8 bits the planner breaks, and no one publishes the text encoder.
        self.planner = Part("planner", self._open_planner, self._build_planner, 8)
        self.text = Part("text encoder", self._opener(self._text), self._build_text, 8)
        self.conditioner = Part(
            "condition encoder",
            self._opener(checkpoint, keep=lambda name: not _is_dit(name)),
            lambda weights: Conditioner(weights, self._renderer_config()),
        )
        self.dit = Part(
            "renderer", self._open_dit, lambda weights: DiT(weights, self._renderer_config())
        )
        self.vae = Part("VAE", self._opener(self._vae), self._build_vae, 32)
        self.all = self.planner, self.text, self.conditioner, self.dit, self.vae

    @cached_property
    def prompts(self) -> Prompts:
        """The planner and the text encoder share one vocabulary."""
        if self._is_random:
            return Prompts(StandInTokenizer(QWEN_VOCABULARY))
        return Prompts(QwenTokenizer(self._text.open(self._text.files[2:]) / self._text.subfolder))

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.prompts)

    @cached_property
    def silence(self) -> Tensor:
        """The latents of silence, which are far from zero and differ in their first frames."""
        if self._is_random:
            return torch.randn(MAX_FRAMES, LATENT, generator=torch.Generator().manual_seed(0))
        source = open_tensors(_folder(self._renderer) / "silence_latent.pt")
        stored = source.read("silence_latent", (1, LATENT, MAX_FRAMES), torch.device("cpu"))
        return stored[0].T.float().contiguous()

    def _opener(
        self, checkpoint: Checkpoint, keep: Callable[[str], bool] = lambda _: True
    ) -> Callable[[], Source]:
        if self._is_random:
            return lambda: RandomTensors(torch.bfloat16)
        return lambda: open_tensors(checkpoint.open() / checkpoint.files[1], keep)

    def _open_planner(self) -> Source:
        checkpoint = self.planner_checkpoint
        source = self._opener(checkpoint)()
        if isinstance(source, PackedTensors):
            width = LanguageConfig.read(_folder(checkpoint)).transformer.width
            if source.fewest_bits < (5 if width >= PLANNERS["4b"].transformer.width else 8):
                raise Error(
                    f"The planner in {checkpoint.name} has {source.fewest_bits} bits a weight, "
                    "with which it writes broken songs; choose a Q8_0 file."
                )
        return source

    def _open_dit(self) -> Source:
        source = self._opener(self._renderer, _is_dit)()
        return Adapted(source, self._adapter, "decoder.") if self._adapter else source

    def _renderer_config(self) -> RendererConfig:
        return self.config if self._is_random else RendererConfig.read(_folder(self._renderer))

    def _build_planner(self, weights: Weights) -> Planner:
        checkpoint = self.planner_checkpoint
        config = PLANNERS.get(checkpoint.name.removeprefix("ace-step-planner-"))
        if config is None or not self._is_random:
            config = LanguageConfig.read(_folder(checkpoint))
        return Planner(
            weights, config, self.prompts.first_code, self._ops, self._max_songs, self._cache
        )

    def _build_text(self, weights: Weights) -> LanguageModel:
        config = TEXT_ENCODER if self._is_random else LanguageConfig.read(_folder(self._text))
        return LanguageModel(weights, config, MAX_CAPTION_TOKENS)

    def _build_vae(self, weights: Weights) -> Vae:
        return Vae(weights, VaeConfig() if self._is_random else VaeConfig.read(_folder(self._vae)))


def _folder(checkpoint: Checkpoint) -> Folder:
    return checkpoint.open() / checkpoint.subfolder


def _is_dit(name: str) -> bool:
    """The renderer's file also holds the condition encoder."""
    return name.startswith(("decoder.", "null_condition_emb"))
