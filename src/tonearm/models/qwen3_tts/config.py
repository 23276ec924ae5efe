"""A checkpoint's settings: read from its files, or built in for the five published ones."""

from dataclasses import dataclass, replace
from typing import Any

from tonearm.errors import Error
from tonearm.folder import Folder
from tonearm.nn.transformer import Names, TransformerConfig
from tonearm.runtime.sampling import Sampling
from tonearm.weights.configs import checked, config_errors, read_json

CONFIG_FILES = ("config.json", "generation_config.json", "speech_tokenizer/config.json")
_MIMI: dict[str, Any] = dict(
    activation="gelu", layer_norm=True, names=Names(up="mlp.fc1", down="mlp.fc2")
)
KINDS = {"base": "Base", "custom_voice": "CustomVoice", "voice_design": "VoiceDesign"}


@dataclass(frozen=True)
class Ids:
    """Control ids: first of the text vocabulary, then of the talker's codes."""

    im_start: int = 151644
    im_end: int = 151645
    text_pad: int = 151671
    text_bos: int = 151672
    text_eos: int = 151673
    pad: int = 2148
    bos: int = 2149
    eos: int = 2150
    think: int = 2154
    no_think: int = 2155
    think_bos: int = 2156
    think_eos: int = 2157


@dataclass(frozen=True)
class DecoderConfig:
    transformer: TransformerConfig
    codebook_width: int = 512
    latent_width: int = 1024
    conv_width: int = 1536
    latent_strides: tuple[int, ...] = (2, 2)
    strides: tuple[int, ...] = (8, 5, 4, 3)


@dataclass(frozen=True)
class EncoderConfig:
    transformer: TransformerConfig
    filters: int = 64
    strides: tuple[int, ...] = (4, 5, 6, 8)
    codebook_width: int = 256
    stored_codebooks: int = 32


@dataclass(frozen=True)
class SpeakerConfig:
    mels: int = 128
    channels: tuple[int, ...] = (512, 512, 512, 512, 1536)
    taps: tuple[int, ...] = (5, 3, 3, 3, 1)
    dilations: tuple[int, ...] = (1, 2, 3, 4, 1)
    groups: int = 8
    squeeze_width: int = 128
    attention_width: int = 128


@dataclass(frozen=True)
class Config:
    kind: str
    size: str
    talker: TransformerConfig
    predictor: TransformerConfig
    decoder: DecoderConfig
    encoder: EncoderConfig
    speaker_encoder: SpeakerConfig | None
    languages: dict[str, int]
    speakers: dict[str, int]
    dialects: dict[str, int]  # by speaker
    talker_sampling: Sampling
    predictor_sampling: Sampling
    ids: Ids
    text_vocabulary: int = 151936
    text_width: int = 2048
    talker_vocabulary: int = 3072
    codebooks: int = 16
    codebook_size: int = 2048
    rate: int = 24000
    frame_samples: int = 1920

    @property
    def title(self) -> str:
        return f"Qwen3-TTS {self.size.replace('b', '.')}B {KINDS[self.kind]}"


def published(size: str, kind: str) -> Config:
    small = TransformerConfig(28, 1024, 3072, 16, 8, 128, 1e6, 1e-6, head_norms=True)
    codec = TransformerConfig(8, 512, 1024, 16, 16, 64, 1e4, 1e-5, window=72, layer_scale=True)
    encoder = replace(codec, mlp_width=2048, heads=8, kv_heads=8, window=None)
    languages = dict(english=2050, german=2053, spanish=2054, chinese=2055, japanese=2058)
    languages |= dict(french=2061, korean=2064, russian=2069, italian=2070, portuguese=2071)
    speakers = dict(vivian=3065, serena=3066, uncle_fu=3010, dylan=2878, eric=2875)
    speakers |= dict(ryan=3061, aiden=2861, ono_anna=2873, sohee=2864)
    return Config(
        kind=kind,
        size=size,
        talker=small if size == "0b6" else replace(small, width=2048, mlp_width=6144),
        predictor=replace(small, layers=5),
        decoder=DecoderConfig(codec),
        encoder=EncoderConfig(replace(encoder, **_MIMI)),
        speaker_encoder=SpeakerConfig() if kind == "base" else None,
        languages=languages,
        speakers=speakers if kind == "custom_voice" else {},
        dialects={"eric": 2062, "dylan": 2074} if kind == "custom_voice" else {},
        talker_sampling=_sampling({}, ""),
        predictor_sampling=_sampling({}, "subtalker_"),
        ids=Ids(),
    )


def read_config(folder: Folder) -> Config:
    top, generation, codec = (read_json(folder / name) for name in CONFIG_FILES)
    with config_errors(folder):
        if top["tts_model_type"] not in KINDS or "12hz" not in top["tokenizer_type"]:
            raise Error(f"{folder} is not one of the 12 Hz Qwen3-TTS checkpoints.")
        talker = top["talker_config"]
        predictor, languages = talker["code_predictor_config"], talker["codec_language_id"]
        is_base = top["tts_model_type"] == "base"
        config = Config(
            kind=top["tts_model_type"],
            size=top["tts_model_size"],
            talker=TransformerConfig.from_hub(talker, head_norms=True),
            predictor=TransformerConfig.from_hub(predictor, head_norms=True),
            decoder=_decoder(codec["decoder_config"]),
            encoder=_encoder(codec["encoder_config"]),
            speaker_encoder=_speaker_encoder(top["speaker_encoder_config"]) if is_base else None,
            languages={name: id_ for name, id_ in languages.items() if "dialect" not in name},
            speakers={name.lower(): id_ for name, id_ in talker["spk_id"].items()},
            dialects={n.lower(): languages[d] for n, d in talker["spk_is_dialect"].items() if d},
            talker_sampling=_sampling(generation, ""),
            predictor_sampling=_sampling(generation, "subtalker_"),
            ids=_ids(top, talker),
            text_vocabulary=talker["text_vocab_size"],
            text_width=talker["text_hidden_size"],
            talker_vocabulary=talker["vocab_size"],
            codebooks=talker["num_code_groups"],
            codebook_size=predictor["vocab_size"],
            rate=codec["output_sample_rate"],
            frame_samples=codec["decode_upsample_rate"],
        )
        return checked(config)


def _ids(top: dict[str, Any], talker: dict[str, Any]) -> Ids:
    text = ("im_start", "im_end", "tts_pad", "tts_bos", "tts_eos")
    codes = ("pad", "bos", "eos_token", "think", "nothink", "think_bos", "think_eos")
    return Ids(
        *(top[f"{name}_token_id"] for name in text), *(talker[f"codec_{name}_id"] for name in codes)
    )


def _decoder(values: dict[str, Any]) -> DecoderConfig:
    return DecoderConfig(
        transformer=TransformerConfig.from_hub(
            values, window=values["sliding_window"], layer_scale=True
        ),
        codebook_width=values["codebook_dim"],
        latent_width=values["latent_dim"],
        conv_width=values["decoder_dim"],
        latent_strides=tuple(values["upsampling_ratios"]),
        strides=tuple(values["upsample_rates"]),
    )


def _encoder(values: dict[str, Any]) -> EncoderConfig:
    # The config names a sliding window, which Qwen's own code does not apply.
    return EncoderConfig(
        transformer=TransformerConfig.from_hub(values, **_MIMI, layer_scale=True),
        filters=values["num_filters"],
        strides=tuple(reversed(values["upsampling_ratios"])),
        codebook_width=values["codebook_dim"],
        stored_codebooks=values["num_quantizers"],
    )


def _speaker_encoder(values: dict[str, Any]) -> SpeakerConfig:
    return SpeakerConfig(
        mels=values.get("mel_dim", SpeakerConfig.mels),
        channels=tuple(values.get("enc_channels", SpeakerConfig.channels)),
        taps=tuple(values.get("enc_kernel_sizes", SpeakerConfig.taps)),
        dilations=tuple(values.get("enc_dilations", SpeakerConfig.dilations)),
        groups=values.get("enc_res2net_scale", SpeakerConfig.groups),
        squeeze_width=values.get("enc_se_channels", SpeakerConfig.squeeze_width),
        attention_width=values.get("enc_attention_channels", SpeakerConfig.attention_width),
    )


def _sampling(values: dict[str, Any], prefix: str) -> Sampling:
    is_random = values.get("subtalker_dosample" if prefix else "do_sample", True)
    return Sampling(
        temperature=values.get(f"{prefix}temperature", 0.9) if is_random else 0,
        top_k=values.get(f"{prefix}top_k", 50),
        top_p=values.get(f"{prefix}top_p", 1.0),
        repetition_penalty=1 if prefix else values.get("repetition_penalty", 1.05),
    )
