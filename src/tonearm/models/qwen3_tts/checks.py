"""`tonearm models inspect` and `check` for Qwen3-TTS.

The figures were recorded in fp32 from the published weights by three other ports: qwentts.cpp
(1.7B), go-pherence (0.6B) and qwen3-tts-native (the codec).
"""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch

from tonearm.audio.clip import Audio
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import WHOLE, CheckResult
from tonearm.contracts.speech import SpeechRequest, Take
from tonearm.models.qwen3_tts.config import read_config
from tonearm.models.qwen3_tts.networks import WEIGHT_FILES, Networks
from tonearm.models.qwen3_tts.synthesizer import Synthesizer
from tonearm.text.pieces import Piece
from tonearm.text.tokenizer import QwenTokenizer
from tonearm.weights.stored import open_sources


@dataclass(frozen=True)
class Golden:
    text: str
    request: SpeechRequest
    text_pad: list[float]  # The start of the padding token's embedding, where it was recorded.
    frames: list[list[int]]


_TEXT = (
    "qwentts.cpp is a minimal C++17 and GGML port of Qwen3-TTS "
    "for zero shot multilingual text to speech."
)
_GREEDY = SpeechRequest(language="en", temperature=0)
_SILENCE = [1995, 1159, 355, 22, 1174, 1093, 625, 1814, 1058, 905, 1846, 1247, 1677, 889, 812, 901]
# fmt: off
GOLDEN = {
    ("1b7", "base"): Golden(_TEXT, _GREEDY, [-0.005331, 0.008751, -0.004225, 0.001141], [
        _SILENCE,
        [215, 1722, 355, 310, 1174, 1093, 625, 1814, 930, 1144, 679, 1247, 896, 889, 812, 803],
    ]),
    ("1b7", "custom_voice"): Golden(
        _TEXT, replace(_GREEDY, voice="vivian"), [-0.003715, 0.008406, -0.005009, -0.000409], [
        _SILENCE,
        [259, 259, 1160, 1605, 1191, 667, 1614, 943, 1177, 1907, 944, 126, 1711, 99, 1070, 194],
    ]),
    ("1b7", "voice_design"): Golden(
        _TEXT, replace(_GREEDY, style="male, young adult, moderate pitch"),
        [-0.004532, 0.00756, -0.004596, -0.000724], [
        [1995, 1642, 1398, 1703, 1047, 37, 1759, 1163, 564, 1, 743, 796, 783, 1999, 82, 803],
        [2042, 1230, 141, 1879, 371, 628, 1799, 187, 645, 834, 908, 132, 942, 1522, 317, 623],
    ]),
    ("0b6", "custom_voice"): Golden(
        "Hello world", replace(_GREEDY, voice="ryan", feed="streamed"), [], [
        [1995, 1782, 1114, 1459, 1531, 804, 506, 240, 1440, 86, 743, 1382, 914, 781, 82, 803],
        [215, 1009, 1711, 1188, 1430, 1506, 1960, 1034, 564, 905, 743, 1603, 1110, 1759, 1213, 803],
    ]),
}
CODEC_CODES = [
    [194, 1975, 900, 633, 347, 42, 686, 280, 636, 1813, 1908, 1048, 539, 476, 2025, 639],
    [875, 547, 353, 400, 736, 463, 1136, 207, 558, 1795, 235, 1537, 1098, 35, 485, 297],
    [359, 2004, 434, 139, 761, 248, 1510, 1195, 1973, 693, 854, 1101, 1933, 1134, 532, 118],
    [1975, 456, 374, 105, 1702, 1701, 1040, 1450, 15, 811, 948, 2046, 229, 1981, 1400, 360],
]
# fmt: on
CODEC_PICKS = slice(479, None, 960)
CODEC_SAMPLES = [0.013883, 0.077481, 0.01609, -0.090668, -0.028431, 0.035709, 0.032729, 0.183959]


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    folder = checkpoint.local_folder()
    config = read_config(folder)
    Networks(config, open_sources(folder, WEIGHT_FILES), torch.device("meta"), torch.float32)
    return {
        "model": config.title,
        "talker": f"{config.talker.layers} layers of width {config.talker.width}",
        "languages": ", ".join(sorted(config.languages)),
        "voices": ", ".join(sorted(config.speakers)) or "no presets",
        "sample rate": f"{config.rate} Hz",
        **WHOLE,
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[CheckResult]:
    """Runs in fp32, the only precision in which greedy codes can be expected to be equal."""
    with closing(Synthesizer(checkpoint, replace(options, weights="fp32"))) as synthesizer:
        engine = synthesizer.load()
        config, talker = engine.config, engine.networks.talker
        ids = QwenTokenizer(checkpoint.open()).encode("Hello world")
        yield CheckResult.compare("token ids", ids, [9707, 1879], 0)
        samples, _ = synthesizer.decode(np.array(CODEC_CODES, np.int32))
        yield CheckResult.compare("codec waveform", samples[CODEC_PICKS], CODEC_SAMPLES, 1e-3)

        if not (golden := GOLDEN.get((config.size, config.kind))):
            return
        if golden.text_pad:
            rows = [config.ids.text_pad], [[len(talker.code_table) - 1]]
            text, no_codes = (torch.tensor(row, device=synthesizer.device) for row in rows)
            embedding = talker.embed(engine.stages.ops, text, no_codes)[0, :4].cpu()
            yield CheckResult.compare("text embedding", embedding, golden.text_pad, 1e-4)
        codes = _speak(synthesizer, golden).codes
        assert codes is not None
        yield CheckResult.compare("greedy codes", codes, golden.frames, 0)


def _speak(synthesizer: Synthesizer, golden: Golden) -> Audio:
    """Skips the checks on requests: Base was recorded with no voice, which users cannot ask for."""
    changed, piece = threading.Event(), Piece(0, 0, golden.text, is_complete=True)
    take = Take(piece, 0, len(golden.frames), changed.set, is_streamed=False, is_urgent=False)
    synthesizer.prepare(golden.request, is_live=False).start([take])
    changed.wait()
    if take.error:
        raise take.error
    return take.outputs[0]
