"""Runs Qwen's own package on a pickled list of cases, in a process with its older libraries."""

import pickle
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
import transformers  # noqa: F401 (it must look for torchaudio before the stand-in exists)

# Imported only for a 25 Hz codec that these checkpoints do not use.
for name in ("torchaudio", "torchaudio.compliance", "torchaudio.compliance.kaldi"):
    sys.modules[name] = MagicMock()

from qwen_tts import Qwen3TTSModel  # noqa: E402
from safetensors import safe_open  # noqa: E402
from transformers import generation  # noqa: E402


def load(folder):
    tts = Qwen3TTSModel.from_pretrained(folder, dtype=torch.float32)
    for module, name in (
        (tts.model, "model.safetensors"),
        (tts.model.speech_tokenizer.model, "speech_tokenizer/model.safetensors"),
    ):
        stored = set(safe_open(Path(folder, name), "pt").keys())
        assert stored == set(module.state_dict()), stored ^ set(module.state_dict())
    return tts


def generate(tts, method, **options):
    codes, inner = [], tts.model.generate

    def record(**arguments):
        result = inner(**arguments)
        codes.append(result[0][0].numpy())
        return result

    tts.model.generate = record
    waves, _ = getattr(tts, method)(do_sample=False, subtalker_dosample=False, **options)
    del tts.model.generate
    return codes[0], waves[0]


def decode(tts, codes):
    """The whole sequence in one pass; the package's own `decode` restarts every 300 frames."""
    return tts.model.speech_tokenizer.model.decoder(torch.tensor(codes).long().T[None]).numpy()[
        0, 0
    ]


def encode(tts, samples):
    codes = tts.model.speech_tokenizer.encode(samples, sr=24000).audio_codes[0]
    return codes.numpy(), tts.model.extract_speaker_embedding(samples, 24000).numpy()


def probabilities(_, logits, history, temperature, top_k, top_p, repetition_penalty):
    steps = [
        generation.RepetitionPenaltyLogitsProcessor(repetition_penalty),
        generation.TemperatureLogitsWarper(temperature),
        generation.TopKLogitsWarper(top_k or len(logits)),
        generation.TopPLogitsWarper(top_p),
    ]
    scores = generation.LogitsProcessorList(steps)(torch.tensor([history]), torch.tensor([logits]))
    return scores.softmax(1)[0].numpy()


def main(path):
    models, results = {}, {}
    for key, (function, folder, options) in pickle.loads(path.read_bytes()).items():
        if folder not in models:
            models[folder] = folder and load(folder)
        results[key] = globals()[function](models[folder], **options)
    path.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    with torch.inference_mode():
        main(Path(sys.argv[1]))
