"""SmolLM2's real weights, with their outliers, in our transformer."""

from pathlib import Path
from pydoc_data.topics import topics

import gguf
import pytest
import torch
from huggingface_hub import hf_hub_download
from support.tools import relative_error
from tokenizers import Tokenizer

from tonearm.kernels import cpu, reference
from tonearm.kernels.ops import Cache, Linear, Span
from tonearm.nn.layers import load_norm, load_table
from tonearm.nn.transformer import Transformer, TransformerConfig, whole_span
from tonearm.weights.quantised import look_up
from tonearm.weights.stored import SafetensorsFile
from tonearm.weights.tensors import View, Weights

pytestmark = pytest.mark.slow
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG, LENGTH = TransformerConfig(30, 576, 1536, 9, 3, 64, rope_theta=1e5, eps=1e-5), 512
TEXT = "The lighthouse keeper climbed 112 steps each evening, and wrote down every ship. " * 5


class Q4Zero(View):
    """Each layer's matrices as the `gguf` package rounds them."""

    def read(self, name, shape, device):
        tensor = self.source.read(name, shape, device)
        if "_proj" not in name:
            return tensor
        kind = gguf.GGMLQuantizationType.Q4_0
        return torch.from_numpy(gguf.dequantize(gguf.quantize(tensor.float().numpy(), kind), kind))


def build(bits=32, view=lambda source: source):
    source = view(SafetensorsFile(Path(hf_hub_download(NAME, "model.safetensors"))))
    weights = Weights(source, torch.device("cpu"), torch.float32, bits) / "model"
    model, norm = Transformer(weights, CONFIG, LENGTH), load_norm(weights / "norm", 576, CONFIG.eps)
    table = load_table(weights / "embed_tokens", 49152, 576)
    source.finish()
    return model, norm, table


def perplexity(ids, cache, *how):
    model, norm, table = build(*how)
    caches = [Cache(torch.zeros(1, *CONFIG.page_shape(LENGTH), dtype=cache)) for _ in model.layers]
    losses = []
    for row in ids:
        x = look_up(table, row[None], torch.float32)
        logits = cpu.linear(model(cpu, x, whole_span(x), caches), Linear(table), norm=norm)
        losses.append(torch.nn.functional.cross_entropy(logits[0, :-1], row[1:]))
    return float(torch.stack(losses).mean().exp())


def test_quantised_weights_keep_the_perplexity_of_real_text():
    names = "execmodel", "objects", "compound", "import", "assignment", "debugger"
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode(" ".join(topics[n].split())).ids[:LENGTH] for n in names])
    exact, peer = perplexity(ids, torch.float32), perplexity(ids, torch.float32, 32, Q4Zero)
    eight, four = (perplexity(ids, torch.bfloat16, bits) for bits in (8, 4))
    print(f"fp32 {exact:.3f}, int8 {eight:.3f}, int4 {four:.3f}, Q4_0 {peer:.3f}")
    assert abs(eight / exact - 1) < 0.01
    assert four <= peer


@pytest.mark.parametrize("ops", [reference, cpu], ids=["reference", "numba"])
def test_our_logits_are_those_of_transformers_through_a_paged_cache(ops):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids
    oracle = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    with torch.inference_mode():
        expected = oracle(ids, output_hidden_states=True)
    assert max(state.abs().max() for state in expected.hidden_states) > 10_000

    model, norm, table = build()
    pages = torch.tensor([[0, 0, 0, 0], [3, 1, 4, 2]], dtype=torch.int32)
    caches = [Cache(torch.zeros(5, *CONFIG.page_shape(32)), pages) for _ in model.layers]
    logits, start = [], 0
    for part in ids.tensor_split([50, 62, 63, 64, 65, 66], dim=1):
        span = Span(torch.tensor([[1, start, part.shape[1]]]), part.shape[1], start)
        hidden = model(ops, table[part], span, caches)
        logits.append(ops.linear(hidden, Linear(table), norm=norm))
        start += part.shape[1]
    error = relative_error(torch.cat(logits, 1), expected.logits)
    print(f"relative error {error:.1e}")
    assert start > 66 and error < 1e-5
