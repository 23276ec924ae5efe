"""All of a checkpoint's networks, and the lengths that they are built for."""

from pathlib import Path

import torch

from tonearm.models.qwen3_tts.codec import Decoder
from tonearm.models.qwen3_tts.codec_encoder import Encoder
from tonearm.models.qwen3_tts.config import Config
from tonearm.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from tonearm.models.qwen3_tts.talker import Predictor, Talker
from tonearm.models.speech import MAX_FRAMES
from tonearm.weights.tensors import RandomTensors, SafetensorsFile, Source, Weights

MAX_PROMPT = 4096  # rows
MAX_POSITIONS = MAX_PROMPT + MAX_FRAMES
WEIGHT_FILES = ("model.safetensors", "speech_tokenizer/model.safetensors")


def open_sources(folder: Path | None) -> tuple[Source, Source]:
    """The main tensors and the codec's; random ones if there is no folder."""
    if folder is None:
        return RandomTensors(torch.bfloat16), RandomTensors(torch.float32)
    main, codec = (SafetensorsFile(folder / name) for name in WEIGHT_FILES)
    return main, codec


class Networks:
    def __init__(
        self,
        config: Config,
        sources: tuple[Source, Source],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        main, codec = (Weights(source, device, dtype) for source in sources)
        self.talker = Talker(main / "talker", config, MAX_POSITIONS)
        self.predictor = Predictor(main / "talker.code_predictor", config, self.talker.code_table)
        self.decoder = Decoder(codec / "decoder", config, MAX_POSITIONS)
        # Every checkpoint has the codec's encoder, but only one that clones needs to keep it.
        encoder = Encoder(codec / "encoder", config, MAX_PROMPT)
        self.encoder = self.speaker_encoder = None
        if config.speaker_encoder:
            self.encoder = encoder
            self.speaker_encoder = SpeakerEncoder(
                main / "speaker_encoder", config.speaker_encoder, config.talker.width, config.rate
            )
        for source in sources:
            source.finish()
