"""A tiny random Whisper checkpoint in the published layout."""

import torch
from safetensors.torch import save_file

from support import tiny_lfm
from support.tiny import Recorder, write_json
from tonearm.models.whisper.config import read_config
from tonearm.models.whisper.networks import Networks
from tonearm.weights.tensors import Weights

END, LANGUAGES = 256, ["en", "zh", "de"]
MARKERS = [
    *("endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"),
    *("startoflm", "startofprev", "nospeech", "notimestamps"),
]
NO_TIMES = END + len(MARKERS) - 1


def write_checkpoint(folder):
    folder.mkdir(parents=True)
    added = [{"id": END + n, "content": f"<|{name}|>"} for n, name in enumerate(MARKERS)]
    write_json(folder / "tokenizer.json", tiny_lfm.tokenizer() | {"added_tokens": added})
    model = dict(model_type="whisper", d_model=64, num_mel_bins=80, vocab_size=NO_TIMES + 1)
    model |= dict.fromkeys(("eos_token_id", "bos_token_id", "pad_token_id"), END)
    for side in ("encoder", "decoder"):
        model |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 128}
    write_json(folder / "config.json", model | {"decoder_start_token_id": END + 1})
    generation = dict(no_timestamps_token_id=NO_TIMES, is_multilingual=True)
    generation |= dict(suppress_tokens=[1, 2, 7], begin_suppress_tokens=[220, END])
    write_json(folder / "generation_config.json", generation | {"alignment_heads": [[1, 0]]})

    source = Recorder(torch.float32, 0)
    Networks(read_config(folder), Weights(source, torch.device("cpu"), torch.float32))
    # Or the tied head would repeat its input, whatever the position and the audio.
    source.tensors["model.decoder.embed_tokens.weight"] *= 0.2
    source.tensors["model.decoder.embed_positions.weight"] *= 20
    save_file(source.tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder
