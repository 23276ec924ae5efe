"""A checkpoint's settings: read from its files, or built in for the published one."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tonearm.folder import Folder
from tonearm.nn.transformer import CONV, FULL, WINDOWED, Names, TransformerConfig
from tonearm.runtime.sampling import Sampling
from tonearm.weights.configs import checked, config_errors, read_json

CONFIG_FILES = ("config.json", "generation_config.json", "audio_tokenizer/config.json")
RATE, FRAME_SAMPLES = 24_000, 1920
TEXT_WINDOW = 32  # Tokens that the text's repetition penalty looks back over.
_KINDS = {"conv": CONV, "full_attention": FULL, "sliding_attention": WINDOWED}
_NAMES = Names(
    mixer_norm="operator_norm",
    mlp_norm="ffn_norm",
    gate="feed_forward.w1",
    up="feed_forward.w3",
    down="feed_forward.w2",
)
_CODEC_KEYS = {
    "width": "encoder_dim",
    "conv_width": "encoder_conv_dim",
    "quantiser_width": "quantizer_dim",
    "window": "decoder_window",
    "fft": "stft_n_fft",
    "hop": "stft_hop_length",
}
_AUDIO_KEYS = {
    "temperature": "audio_temperature",
    "top_k": "audio_top_k",
    "repetition_penalty": "audio_repetition_penalty",
    "window": "audio_repetition_window",
}
_ENCODER_NAMES = replace(_NAMES, out="out_proj", q_norm="q_layernorm", k_norm="k_layernorm")


def _stack(pattern: str, *sizes: int, **switches: Any) -> TransformerConfig:
    """`sizes` are the width, the MLP's width, heads, KV heads and the size of a head."""
    width, mlp_width, heads, kv_heads, head_dim = sizes
    usual = TransformerConfig(len(pattern), width, mlp_width, heads, kv_heads, head_dim, 1e6, 1e-5)
    usual = replace(
        usual, head_norms=True, head_gates=True, sandwich=True, conv_taps=7, names=_NAMES
    )
    return replace(usual, pattern=pattern, **switches)


_BACKBONE: dict[str, Any] = dict(window=256, window_theta=1e4, rotary_share=0.5)
_ENCODER: dict[str, Any] = dict(head_gates=False, sandwich=False, names=_ENCODER_NAMES)


@dataclass(frozen=True)
class CodecConfig:
    width: int = 512
    conv_width: int = 256  # The encoder's, or 0 if the checkpoint has none.
    quantiser_width: int = 256
    levels: tuple[int, ...] = (8, 7, 6, 6)
    window: int = 30
    fft: int = 1280
    hop: int = 320

    @property
    def steps(self) -> int:
        """Of its transformers, in one frame."""
        return FRAME_SAMPLES // self.hop

    @property
    def transformer(self) -> TransformerConfig:
        return _stack("ccwcwcwc", self.width, 2304, 8, 2, 64, window=self.window)


@dataclass(frozen=True)
class Config:
    backbone: TransformerConfig
    encoder: TransformerConfig
    depth: TransformerConfig
    codec: CodecConfig
    text_sampling: Sampling
    audio_sampling: Sampling
    vocabulary: int = 128_000
    conv_channels: int = 256
    codebooks: int = 12
    codebook_size: int = 2017  # The last code ends the audio.
    passes: int = 3
    block_tokens: int = 6
    block_frames: int = 12

    @property
    def end_code(self) -> int:
        return self.codebook_size - 1


PUBLISHED = Config(
    backbone=_stack("cc" + "fcwc" * 5 + "fc", 2048, 7680, 16, 4, 128, **_BACKBONE),
    encoder=_stack("ccw" * 5 + "ww", 768, 1792, 8, 4, 96, window=32, conv_taps=3, **_ENCODER),
    depth=_stack("fff", 1024, 2816, 32, 8, 32, sandwich=False),
    codec=CodecConfig(),
    text_sampling=Sampling(0, window=TEXT_WINDOW),
    audio_sampling=Sampling(1.0, 128, repetition_penalty=1.1, window=4096),
)


def read_config(folder: Folder) -> Config:
    top, generation, codec = (read_json(folder / name) for name in CONFIG_FILES)
    with config_errors(folder):
        encoder = _read_stack(top["encoder"]["lfm"])
        codec |= codec.get("model", {})  # Some revisions nest its settings.
        config = Config(
            backbone=_read_stack(top["lfm"]),
            # Its config calls the attention layers full, but they all have this window.
            encoder=replace(
                encoder,
                pattern=encoder.pattern.replace(FULL, WINDOWED),
                window=top["encoder"]["sliding_window"],
                **_ENCODER,
            ),
            depth=_read_stack(top["depthformer"]),
            codec=CodecConfig(
                levels=tuple(codec.get("fsq_levels", CodecConfig.levels)),
                **{name: codec[key] for name, key in _CODEC_KEYS.items() if key in codec},
            ),
            # The text's top-k of 1 only says "greedy" again, and would defeat a user's temperature.
            text_sampling=Sampling(
                generation.get("temperature", 1.0) if generation.get("do_sample") else 0,
                repetition_penalty=generation.get("repetition_penalty", 1.0),
                window=TEXT_WINDOW,
            ),
            # What a checkpoint leaves out is the model card's, since greedy speech may never end.
            audio_sampling=PUBLISHED.audio_sampling.changed(
                {name: generation.get(key) for name, key in _AUDIO_KEYS.items()}
            ),
            vocabulary=top["lfm"]["vocab_size"],
            conv_channels=top["encoder"]["dim_conv"],
            codebooks=top["codebooks"],
            codebook_size=top["audio_vocab_size"],
            passes=top["maskgit_steps"],
            block_tokens=top["interleaved_n_text"],
            block_frames=top["interleaved_n_audio"],
        )
        return checked(config)


def _read_stack(values: dict[str, Any]) -> TransformerConfig:
    width, heads = values["hidden_size"], values["num_attention_heads"]
    hidden, head_dim = values["intermediate_size"], values.get("head_dim", width // heads)
    if values.get("block_auto_adjust_ff_dim"):  # The size that it names is then not the real one.
        wanted = int(2 * hidden / 3) * values["block_ffn_dim_multiplier"]
        hidden = math.ceil(wanted / values["block_multiple_of"]) * values["block_multiple_of"]
    pattern = "".join(_KINDS[kind] for kind in values["layer_types"])
    ropes = values["rope_parameters"]
    full = ropes.get("full_attention", ropes)
    return _stack(
        pattern,
        *(width, hidden, heads, values["num_key_value_heads"], head_dim),
        rope_theta=full["rope_theta"],
        rotary_share=full.get("partial_rotary_factor", 1),
        window=values["sliding_window"] if WINDOWED in pattern else None,
        window_theta=ropes["sliding_attention"]["rope_theta"] if WINDOWED in pattern else None,
        eps=values["norm_eps"],
        conv_taps=values["conv_L_cache"],
        sandwich=values.get("use_sandwich_norm", False),
    )
