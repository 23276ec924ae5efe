"""From phonemes to what the decoder reads for each of them, and how long each one lasts."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import Norm, Ops, Packing
from tonearm.nn.conv import load_conv, load_pointwise, narrowed
from tonearm.nn.layers import load_norm
from tonearm.nn.recurrent import BiLstm
from tonearm.nn.styled import SLOPE, STYLE_WIDTH, StyleLayers
from tonearm.nn.transformer import FULL, Layer, Names, TransformerConfig
from tonearm.runtime.packed_stage import Sliced
from tonearm.weights.tensors import Renamed, Weights

SYMBOLS, MAX_TOKENS = 178, 512
WIDTH, EMBEDDING_WIDTH = 512, 128
MAX_DURATION = 50  # frames
EPS = 1e-5
ALBERT = TransformerConfig(
    layers=12,
    width=768,
    mlp_width=2048,
    heads=12,
    kv_heads=12,
    head_dim=64,
    rope_theta=1,
    eps=1e-12,
    pattern=FULL,
    rotary_share=0,
    activation="gelu_tanh",
    layer_norm=True,
    bias=True,
    post_norm=True,
    names=Names(
        attention="attention",
        mixer_norm="attention.LayerNorm",
        mlp_norm="full_layer_layer_norm",
        out="dense",
        up="ffn",
        down="ffn_output",
    ),
)
SPELLINGS = dict(q_proj="query", k_proj="key", v_proj="value")


class Albert:
    """One layer, run twelve times."""

    def __init__(self, weights: Weights) -> None:
        tables = weights / "bert.embeddings"
        self._words = tables("word_embeddings.weight", SYMBOLS, EMBEDDING_WIDTH)
        self._positions = tables("position_embeddings.weight", MAX_TOKENS, EMBEDDING_WIDTH)
        self._kind = tables("token_type_embeddings.weight", 2, EMBEDDING_WIDTH)[0]
        self._norm = load_norm(tables / "LayerNorm", EMBEDDING_WIDTH, ALBERT.eps, centred=True)
        encoder = weights / "bert.encoder"
        self._in = load_pointwise(
            encoder / "embedding_hidden_mapping_in", EMBEDDING_WIDTH, ALBERT.width
        )
        own = encoder / "albert_layer_groups.0.albert_layers.0"
        own.skip("attention.key.bias", ALBERT.width)  # It adds the same to all of a query's scores.
        no_rope = torch.empty(0, ALBERT.head_dim)
        self._layer = Layer(replace(own, source=Renamed(own.source, SPELLINGS)), ALBERT, 0, no_rope)
        self._out = load_pointwise(weights / "bert_encoder", ALBERT.width, WIDTH)

    def __call__(
        self, ops: Ops, ids: Tensor, positions: Tensor, packing: Packing
    ) -> Sliced[Tensor]:
        embedded = self._words[ids] + self._kind + self._positions[positions]
        x, _ = ops.conv(ops.norm(embedded[None], self._norm), self._in)
        for _ in range(ALBERT.layers):
            x = self._layer(ops, x, packing, None, None, None)
            yield
        return ops.conv(x, self._out)[0]


class TextEncoder:
    def __init__(self, weights: Weights) -> None:
        self._table = weights("embedding.weight", SYMBOLS, WIDTH)
        bits = weights.at_least(16).bits
        self._layers = [
            (
                narrowed(load_conv(own / 0, WIDTH, WIDTH, 5, centred=True), bits),
                Norm(own("1.gamma", WIDTH), EPS, own("1.beta", WIDTH), is_centred=True),
            )
            for own in (weights / "cnn" / index for index in range(3))
        ]
        self._lstm = BiLstm(weights / "lstm", WIDTH, WIDTH // 2)

    def __call__(self, ops: Ops, ids: Tensor, packing: Packing) -> Tensor:
        x = ops.leaky(self._table[ids][None], packing, 1)
        for conv, norm in self._layers:
            x = ops.leaky(ops.norm(ops.conv(x, conv)[0], norm), packing, SLOPE)
        return self._lstm(ops, x, packing)


class Encoder:
    def __init__(self, weights: Weights) -> None:
        self._albert, self._text = Albert(weights), TextEncoder(weights / "text_encoder")
        own, inputs = weights / "predictor.text_encoder.lstms", WIDTH + STYLE_WIDTH
        self._lstms = [BiLstm(own / index, inputs, WIDTH // 2) for index in (0, 2, 4)]
        self._styles = StyleLayers([(own / index, WIDTH) for index in (1, 3, 5)])
        self._duration_lstm = BiLstm(weights / "predictor.lstm", inputs, WIDTH // 2)
        self._duration_head = load_pointwise(
            weights / "predictor.duration_proj.linear_layer", WIDTH, MAX_DURATION
        )

    def __call__(
        self, ops: Ops, ids: Tensor, prosody: Tensor, packing: Packing
    ) -> Sliced[tuple[Tensor, Tensor, Tensor]]:
        """For each token: features for the pitch, features for the sound, and unrounded frames."""
        owners, positions, is_inside = packing.places(len(ids))
        x = yield from self._albert(ops, ids, positions * is_inside, packing)
        style, factors = prosody[:, owners], self._styles(ops, prosody)[owners]
        for lstm, own in zip(self._lstms, factors.chunk(len(self._lstms), 1), strict=True):
            hidden, (gamma, beta) = lstm(ops, torch.cat([x, style], 2), packing), own.chunk(2, 1)
            normal = F.layer_norm(hidden.float(), [WIDTH], eps=EPS)
            x = beta.addcmul(normal, 1 + gamma).to(x.dtype)
        yield
        hidden = self._duration_lstm(ops, torch.cat([x, style], 2), packing)
        logits, _ = ops.conv(hidden, self._duration_head, dtype=torch.float32)
        return x, self._text(ops, ids, packing), logits[0].sigmoid().sum(1)
