"""SmolLM2's real weights, with their outliers, in our transformer."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from support.tools import relative_error

from tonearm.kernels import reference
from tonearm.kernels.ops import Cache, Linear, Span
from tonearm.nn.layers import load_norm
from tonearm.nn.transformer import Transformer, TransformerConfig
from tonearm.weights.stored import SafetensorsFile
from tonearm.weights.tensors import Weights

pytestmark = pytest.mark.slow
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The lighthouse keeper climbed 112 steps each evening, and wrote down every ship. " * 5


def test_our_logits_are_those_of_transformers_through_a_paged_cache():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids
    oracle = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    with torch.inference_mode():
        expected = oracle(ids, output_hidden_states=True)
    assert max(state.abs().max() for state in expected.hidden_states) > 10_000

    source = SafetensorsFile(Path(hf_hub_download(NAME, "model.safetensors")))
    weights = Weights(source, torch.device("cpu"), torch.float32) / "model"
    config = TransformerConfig(30, 576, 1536, 9, 3, 64, rope_theta=1e5, eps=1e-5)
    model, norm = Transformer(weights, config, 256), load_norm(weights / "norm", 576, config.eps)
    table = weights("embed_tokens.weight", 49152, 576)
    source.finish()

    pages = torch.tensor([[0, 0, 0, 0], [3, 1, 4, 2]], dtype=torch.int32)
    caches = [Cache(torch.zeros(5, *config.page_shape(32)), pages) for _ in model.layers]
    logits, start = [], 0
    for part in ids.tensor_split([50, 62, 63, 64, 65, 66], dim=1):
        span = Span(torch.tensor([[1, start, part.shape[1]]]), part.shape[1], start)
        hidden = model(reference, table[part], span, caches)
        logits.append(reference.linear(hidden, Linear(table), norm=norm))
        start += part.shape[1]
    error = relative_error(torch.cat(logits, 1), expected.logits)
    print(f"relative error {error:.1e}")
    assert start > 66 and error < 1e-5
