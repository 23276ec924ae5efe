"""A Whisper checkpoint's dimensions and control tokens."""

from dataclasses import dataclass
from typing import Any

from tonearm.errors import Error
from tonearm.folder import Folder
from tonearm.models.whisper.languages import NAMES
from tonearm.nn.transformer import FULL, Names, TransformerConfig
from tonearm.weights.configs import config_errors, read_json

RATE, HOP, FFT = 16_000, 160, 400
POSITIONS, POSITION_SAMPLES = 1500, 2 * HOP  # of the encoder: 30 s in steps of 20 ms
BRIEF_POSITIONS = 640  # 12.8 s, so that a brief window still ends in two seconds of silence
TEXT_POSITIONS = 448
ENGLISH_VOCABULARY = 51_864
TIMES = POSITIONS + 1  # The tokens for times, which end the vocabulary.

_NAMES = Names(
    mixer_norm="self_attn_layer_norm",
    mlp_norm="final_layer_norm",
    out="out_proj",
    up="fc1",
    down="fc2",
    cross="encoder_attn",
    cross_norm="encoder_attn_layer_norm",
)
# Width, the encoder's and the decoder's layers, mel bands, and languages.
_SIZES = {
    "tiny": (384, 4, 4, 80, 99),
    "base": (512, 6, 6, 80, 99),
    "small": (768, 12, 12, 80, 99),
    "medium": (1024, 24, 24, 80, 99),
    "large-v2": (1280, 32, 32, 80, 99),
    "large-v3": (1280, 32, 32, 128, 100),
    "large-v3-turbo": (1280, 32, 4, 128, 100),
}


@dataclass(frozen=True)
class Ids:
    """Text comes before `end`. The languages lie between `start` and `translate`."""

    end: int
    start: int
    translate: int
    transcribe: int
    previous: int
    no_speech: int
    no_times: int

    @classmethod
    def around(cls, end: int, no_times: int) -> "Ids":
        return cls(end, end + 1, no_times - 5, no_times - 4, no_times - 2, no_times - 1, no_times)


@dataclass(frozen=True)
class Config:
    encoder: TransformerConfig
    decoder: TransformerConfig
    mels: int
    vocabulary: int
    ids: Ids
    is_multilingual: bool
    suppressed: tuple[int, ...]
    suppressed_first: tuple[int, ...]
    alignment_heads: tuple[tuple[int, int], ...]  # Layers and heads whose attention follows time.

    @property
    def languages(self) -> list[str]:
        return list(NAMES)[: self.ids.translate - self.ids.start - 1 if self.is_multilingual else 1]

    @property
    def translates(self) -> bool:
        """Turbo's short decoder was trained with no translations."""
        return self.is_multilingual and self.decoder.layers >= self.encoder.layers


def read_config(folder: Folder) -> Config:
    model, generation = (read_json(folder / f"{n}.json") for n in ("config", "generation_config"))
    with config_errors(folder):
        config = _parse(model, generation)
        decoder, ids = config.decoder, (*config.suppressed, *config.suppressed_first)
        has_heads = all(
            0 <= layer < decoder.layers and 0 <= head < decoder.heads
            for layer, head in config.alignment_heads
        )
        if not has_heads or not all(
            0 <= n < config.vocabulary for n in (*ids, config.ids.no_times)
        ):
            raise Error(f"The generation config of {folder} names a head or token that it lacks.")
        return config


def published(name: str) -> Config:
    """For random weights, which need no file."""
    size = name.removeprefix("whisper-")
    width, encoder, decoder, mels, languages = _SIZES[size.removesuffix(".en")]
    vocabulary = ENGLISH_VOCABULARY + (0 if size.endswith(".en") else languages - 98)
    model = {"d_model": width, "num_mel_bins": mels, "vocab_size": vocabulary}
    model["eos_token_id"] = 50_256 + (vocabulary > ENGLISH_VOCABULARY)
    for side, layers in (("encoder", encoder), ("decoder", decoder)):
        sizes = {"layers": layers, "attention_heads": width // 64, "ffn_dim": 4 * width}
        model |= {f"{side}_{key}": value for key, value in sizes.items()}
    return _parse(model, {"alignment_heads": [(decoder - 1, head) for head in range(6)]})


def _parse(model: dict[str, Any], generation: dict[str, Any]) -> Config:
    decoder, vocabulary = _stack(model, "decoder"), model["vocab_size"]
    no_times = generation.get("no_timestamps_token_id", vocabulary - TIMES - 1)
    upper_layers = range(decoder.layers // 2, decoder.layers)
    heads = generation.get("alignment_heads") or [
        (layer, head) for layer in upper_layers for head in range(decoder.heads)
    ]
    return Config(
        encoder=_stack(model, "encoder"),
        decoder=decoder,
        mels=model["num_mel_bins"],
        vocabulary=vocabulary,
        ids=Ids.around(model["eos_token_id"], no_times),
        is_multilingual=generation.get("is_multilingual", vocabulary > ENGLISH_VOCABULARY),
        suppressed=tuple(generation.get("suppress_tokens") or ()),
        suppressed_first=tuple(generation.get("begin_suppress_tokens") or ()),
        alignment_heads=tuple((layer, head) for layer, head in heads),
    )


def _stack(model: dict[str, Any], side: str) -> TransformerConfig:
    width, heads = model["d_model"], model[f"{side}_attention_heads"]
    return TransformerConfig(
        layers=model[f"{side}_layers"],
        width=width,
        mlp_width=model[f"{side}_ffn_dim"],
        heads=heads,
        kv_heads=heads,
        head_dim=width // heads,
        rope_theta=1,
        rotary_share=0,
        eps=1e-5,
        pattern=FULL,
        activation="gelu",
        layer_norm=True,
        bias=True,
        cross_attention=side == "decoder",
        names=_NAMES,
    )
