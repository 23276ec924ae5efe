"""The network, from 16 kHz samples to the log-probability of each letter in each frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.errors import Error
from tonearm.folder import Folder
from tonearm.kernels.ops import Linear, Ops
from tonearm.nn.conv import load_conv
from tonearm.nn.layers import load_linear, load_norm
from tonearm.nn.transformer import FULL, Names, Transformer, TransformerConfig
from tonearm.runtime.waits import Call, Work
from tonearm.weights.configs import config_errors, read_json
from tonearm.weights.stored import open_tensors
from tonearm.weights.tensors import Shape, View, Weights

RATE, HOP, REACH = 16_000, 320, 400  # A frame begins every HOP samples, and reads REACH of them.
TAPS, STRIDES = [10, 3, 3, 3, 3, 2, 2], [5, 2, 2, 2, 2, 2, 2]
LAYOUT = {
    "conv_kernel": TAPS,
    "conv_stride": STRIDES,
    "feat_extract_norm": "group",
    "do_stable_layer_norm": False,
}
NAMES = Names(
    attention="attention",
    mixer_norm="layer_norm",
    mlp_norm="final_layer_norm",
    out="out_proj",
    up="feed_forward.intermediate_dense",
    down="feed_forward.output_dense",
)


@dataclass
class _Flattened(View):
    """Gives a conv's kernel as the matrix for a window of its input, so that it is quantised."""

    taps: int

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        kernel = self.source.read(name, (shape[0], shape[1] // self.taps, self.taps), device)
        return kernel.mT.flatten(1)


class Network:
    def __init__(self, folder: Folder, device: torch.device, dtype: torch.dtype, bits: int) -> None:
        # A bias on the keys adds the same to all of a query's scores, so it changes nothing.
        unused = "k_proj.bias", "masked_spec_embed"
        source = open_tensors(folder / "model.safetensors", lambda n: not n.endswith(unused))
        values, ids = read_json(folder / "config.json"), read_json(folder / "vocab.json")
        with config_errors(folder):
            if any(values[name] != value for name, value in LAYOUT.items()):
                raise Error(f"{folder} is a kind of wav2vec2 other than that of the base model.")
            self.blank, self.gap = int(values["pad_token_id"]), int(ids["|"])
            self.letters = {k.upper(): int(n) for k, n in ids.items() if len(k) == 1 and k != "|"}
            self._read(Weights(source, device, dtype, bits), values)
        source.finish()

    def _read(self, weights: Weights, values: dict[str, Any]) -> None:
        width, heads = values["hidden_size"], values["num_attention_heads"]
        eps, sizes, own = values["layer_norm_eps"], [1, *values["conv_dim"]], weights / "wav2vec2"
        convs = own / "feature_extractor.conv_layers"
        self._convs = [Linear(load_conv(convs / "0.conv", 1, sizes[1], TAPS[0], bias=False).weight)]
        for n, taps in enumerate(TAPS[1:], 1):
            flat = replace(convs.at_least(8), source=_Flattened(weights.source, taps))
            self._convs.append(load_linear(flat / n / "conv", taps * sizes[n], sizes[n + 1]))
        self._time_norm = load_norm(convs.exact() / "0.layer_norm", sizes[1], 1e-5, centred=True)
        features = own / "feature_projection"
        self._feature_norm = load_norm(features / "layer_norm", sizes[-1], eps, centred=True)
        self._projection = load_linear(features / "projection", sizes[-1], width, bias=True)

        position = own.exact() / "encoder.pos_conv_embed.conv"
        taps = values["num_conv_pos_embeddings"]
        self._groups = values["num_conv_pos_embedding_groups"]
        direction = position("weight_v", width, width // self._groups, taps)
        lengths = position("weight_g", 1, 1, taps) / direction.square().sum((0, 1)).sqrt()
        self._position = direction * lengths, position("bias", width)
        self._norm = load_norm(own / "encoder.layer_norm", width, eps, centred=True)
        self.config = TransformerConfig(
            *(values["num_hidden_layers"], width, values["intermediate_size"]),
            *(heads, heads, width // heads, 1, eps),
            pattern=FULL,
            rotary_share=0,
            activation="gelu",
            layer_norm=True,
            bias=True,
            post_norm=True,
            names=NAMES,
        )
        self._stack = Transformer(own / "encoder", self.config, positions=1)
        self._head = load_linear(
            weights.at_least(8) / "lm_head", width, values["vocab_size"], bias=True
        )

    def __call__(self, ops: Ops, samples: Tensor, pause: Callable[[], Call]) -> Work[Tensor]:
        """[frames, labels] for one stretch. Its norms span it, so stretches cannot be padded."""
        x = F.layer_norm(samples, samples.shape, eps=1e-7).to(self._norm.weight.dtype)[:, None]
        for conv, taps, stride in zip(self._convs, TAPS, STRIDES, strict=True):
            channels = x.shape[-1]
            windows = x.flatten().unfold(0, taps * channels, stride * channels).contiguous()[None]
            if conv is self._convs[0]:
                x = self._over_time(ops.linear(windows, conv))
            else:
                x = ops.linear(windows, conv, activation="gelu")
            yield pause()
        x = ops.linear(x, self._projection, norm=self._feature_norm)
        padding = self._position[0].shape[2] // 2
        position = F.conv1d(x.mT.float(), *self._position, padding=padding, groups=self._groups)
        x = ops.norm(x + F.gelu(position.mT[:, : x.shape[1]]).to(x.dtype), self._norm)
        for layer in self._stack.layers:
            x = layer(ops, x, None, None, None, None)
            yield pause()
        return ops.linear(x, self._head)[0].float().log_softmax(1)

    def _over_time(self, x: Tensor) -> Tensor:
        """The first conv's norm, which is of each channel over the whole stretch, and its GELU."""
        norm = self._time_norm
        y = F.batch_norm(x[0].float(), None, None, norm.weight, norm.bias, True, eps=norm.eps)
        return F.gelu(y).to(x.dtype)
