"""All of a checkpoint's networks, and the lengths that they are built for."""

from collections.abc import Sequence

import torch

from tonearm.contracts.speech import MAX_FRAMES
from tonearm.models.qwen3_tts.codec import Decoder
from tonearm.models.qwen3_tts.codec_encoder import Encoder
from tonearm.models.qwen3_tts.config import Config
from tonearm.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from tonearm.models.qwen3_tts.talker import Predictor, Talker
from tonearm.weights.tensors import Source, Weights

MAX_PROMPT = 4096  # rows
MAX_POSITIONS = MAX_PROMPT + MAX_FRAMES
WEIGHT_FILES = ("model.safetensors", "speech_tokenizer/model.safetensors")


class Networks:
    def __init__(
        self,
        config: Config,
        sources: Sequence[Source],
        device: torch.device,
        dtype: torch.dtype,
        bits: int = 32,
    ) -> None:
        main, codec = Weights(sources[0], device, dtype, bits), Weights(sources[1], device, dtype)
        self.decoder = Decoder(codec / "decoder", config, MAX_POSITIONS)
        # Every checkpoint has the codec's encoder, but only one that clones needs to keep it.
        # Skipping it on the meta device would cost a second of imports, far more than reading it.
        self.encoder: Encoder | None = Encoder(codec / "encoder", config, MAX_PROMPT)
        self.encoder = self.encoder if config.speaker_encoder else None
        self.talker = Talker(main / "talker", config, MAX_POSITIONS)
        self.predictor = Predictor(main / "talker.code_predictor", config, self.talker.code_table)
        self.speaker_encoder = None
        if config.speaker_encoder:
            self.speaker_encoder = SpeakerEncoder(
                main.unquantised() / "speaker_encoder",
                config.speaker_encoder,
                config.talker.width,
                config.rate,
            )
        for source in sources:
            source.finish()
