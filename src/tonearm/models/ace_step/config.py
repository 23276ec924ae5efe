"""Each part's settings: read from its config.json, or built in for the published sizes."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tonearm.contracts.song_plan import CODE_COUNT
from tonearm.errors import Error
from tonearm.folder import Folder
from tonearm.nn.transformer import Names, TransformerConfig
from tonearm.weights.configs import checked, config_errors, read_json

RATE, FRAME_SAMPLES = 48_000, 1920
FRAMES_PER_SECOND = RATE // FRAME_SAMPLES
LATENT = 64  # channels
_QWEN3 = TransformerConfig(28, 2048, 6144, 16, 8, 128, 1e6, 1e-6, head_norms=True)
_DIT = dict(cross_attention=True, names=Names(mixer_norm="self_attn_norm", mlp_norm="mlp_norm"))


@dataclass(frozen=True)
class LanguageConfig:
    transformer: TransformerConfig
    vocabulary: int

    @staticmethod
    def read(folder: Folder) -> "LanguageConfig":
        values = read_json(folder / "config.json")
        with config_errors(folder):
            transformer = TransformerConfig.from_hub(values, head_norms=True)
            return checked(LanguageConfig(transformer, values["vocab_size"]))


TEXT_ENCODER = LanguageConfig(replace(_QWEN3, width=1024, mlp_width=3072), 151_669)
PLANNERS = {
    "0.6b": replace(TEXT_ENCODER, vocabulary=217_204),
    "1.7b": LanguageConfig(_QWEN3, 217_204),
    "4b": LanguageConfig(replace(_QWEN3, layers=36, width=2560, mlp_width=9728, heads=32), 217_204),
}


@dataclass(frozen=True)
class RendererConfig:
    dit: TransformerConfig
    lyrics: TransformerConfig  # The other encoders differ from it only in their layers.
    is_turbo: bool
    is_xl: bool
    timbre_layers: int = 4
    pooler_layers: int = 2
    text_width: int = 1024
    levels: tuple[int, ...] = (8, 8, 8, 5, 5, 5)

    @staticmethod
    def published(is_turbo: bool, is_xl: bool) -> "RendererConfig":
        encoder = replace(_QWEN3, layers=8, window=129, pattern="wf")
        size = dict(layers=32, width=2560, mlp_width=9728, heads=32) if is_xl else dict(layers=24)
        changes: dict[str, Any] = size | _DIT
        return RendererConfig(replace(encoder, **changes), encoder, is_turbo, is_xl)

    @staticmethod
    def read(folder: Folder) -> "RendererConfig":
        values = read_json(folder / "config.json")
        with config_errors(folder):
            if values.get("is_lego_sft") or math.prod(values["fsq_input_levels"]) != CODE_COUNT:
                raise Error(f"{folder} is a kind of ACE-Step checkpoint that tonearm cannot run.")
            # The config counts the steps to each side of a query.
            shared = dict(head_norms=True, window=values["sliding_window"] + 1, pattern="wf")
            encoder = values | {
                name.removeprefix("encoder_"): values[name]
                for name in values
                if name.startswith("encoder_")
            }
            encoder["num_hidden_layers"] = values["num_lyric_encoder_hidden_layers"]
            config = RendererConfig(
                dit=TransformerConfig.from_hub(values, **shared, **_DIT),
                lyrics=TransformerConfig.from_hub(encoder, **shared),
                is_turbo=bool(values.get("is_turbo")),
                is_xl="encoder_hidden_size" in values,
                timbre_layers=values["num_timbre_encoder_hidden_layers"],
                pooler_layers=values["num_attention_pooler_hidden_layers"],
                text_width=values["text_hidden_dim"],
                levels=tuple(values["fsq_input_levels"]),
            )
            return checked(config)


@dataclass(frozen=True)
class VaeConfig:
    encoder_width: int = 128
    decoder_width: int = 128
    multiples: tuple[int, ...] = (1, 2, 4, 8, 16)
    strides: tuple[int, ...] = (2, 4, 4, 6, 10)

    @staticmethod
    def read(folder: Folder) -> "VaeConfig":
        values = read_json(folder / "config.json")
        with config_errors(folder):
            if math.prod(values["downsampling_ratios"]) != FRAME_SAMPLES:
                raise Error(f"{folder} is not a VAE for ACE-Step 1.5.")
            config = VaeConfig(
                values["encoder_hidden_size"],
                values["decoder_channels"],
                tuple(values["channel_multiples"]),
                tuple(values["downsampling_ratios"]),
            )
            return checked(config)
