"""Kokoro's published graph in ONNX Runtime, with its inner stages exposed."""

from functools import cache

import numpy as np
import onnx
import onnxruntime
import torch

from support.kokoro import folder

GENERATOR = "/decoder/decoder/generator/"
STAGES = {
    "for_pitch": "/encoder/predictor/text_encoder/Concat_4",
    "text": "/encoder/text_encoder/Transpose_2",
    "durations": "/encoder/Div",
    "pitch": "/encoder/F0_proj/Conv",
    "energy": "/encoder/N_proj/Conv",
    "trunk": "/decoder/decoder/decode.3/Div_4",
    "spectrum": GENERATOR + "Concat_3",
}
LOUDNESS = 1.5  # The export's inverse STFT does not divide by its window's overlap.


@cache
def _session():
    model = onnx.load(folder() / "onnx" / "model.onnx")
    model.graph.output.extend(onnx.ValueInfoProto(name=f"{n}_output_0") for n in STAGES.values())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(ids, style):
    """The samples and each stage, with time first and no axis for a batch."""
    inputs = dict(input_ids=np.array([[0, *ids, 0]]), style=style[None], speed=np.ones(1, "f4"))
    outputs = (torch.from_numpy(output)[0] for output in _session().run(None, inputs))
    stages = dict(zip(["samples", *STAGES], outputs, strict=True))
    for name in ("text", "pitch", "energy", "trunk", "spectrum"):
        stages[name] = stages[name].T.contiguous()
    return stages | {"samples": stages["samples"] / LOUDNESS}
