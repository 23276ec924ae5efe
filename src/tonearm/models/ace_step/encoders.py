"""What conditions the renderer: the caption, the lyrics, the timbre, and the audio codes."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.ops import Ops
from tonearm.models.ace_step.config import LATENT, LanguageConfig, RendererConfig
from tonearm.models.ace_step.prompts import MAX_LYRIC_TOKENS
from tonearm.nn.layers import load_linear, load_norm, load_table
from tonearm.nn.transformer import Transformer, TransformerConfig, whole_span
from tonearm.weights.quantised import look_up
from tonearm.weights.tensors import Weights

CODE_FRAMES = 5


class LanguageModel:
    """A plain Qwen3, whose tensors' names may start with `model.`."""

    def __init__(self, weights: Weights, config: LanguageConfig, positions: int) -> None:
        if weights.source.has("model.norm.weight"):
            weights = weights / "model"
        width = config.transformer.width
        self.table = load_table(weights / "embed_tokens", config.vocabulary, width)
        self.transformer = Transformer(weights, config.transformer, positions)
        self.norm = load_norm(weights / "norm", width, config.transformer.eps)

    def embed(self, ids: list[int]) -> Tensor:
        return self.look_up(torch.tensor([ids], device=self.norm.weight.device))

    def look_up(self, ids: Tensor) -> Tensor:
        return look_up(self.table, ids, self.norm.weight.dtype)

    def encode(self, ops: Ops, ids: list[int]) -> Tensor:
        x = self.embed(ids)
        return ops.norm(self.transformer(ops, x, whole_span(x)), self.norm)


class Encoder:
    """A linear layer, layers that attend both ways, and a norm. The caller may step in between."""

    def __init__(self, weights: Weights, config: TransformerConfig, inputs: int) -> None:
        self.embed = load_linear(weights / "embed_tokens", inputs, config.width, bias=True)
        self.transformer = Transformer(weights, config, MAX_LYRIC_TOKENS)
        self.norm = load_norm(weights / "norm", config.width, config.eps)

    def __call__(self, ops: Ops, x: Tensor, first: Tensor | None = None) -> Tensor:
        x = ops.linear(x.to(self.norm.weight.dtype), self.embed)
        return self.attend(
            ops, x if first is None else torch.cat([first.expand(len(x), 1, -1), x], 1)
        )

    def attend(self, ops: Ops, x: Tensor) -> Tensor:
        return ops.norm(self.transformer(ops, x), self.norm)


class Conditioner:
    def __init__(self, weights: Weights, config: RendererConfig) -> None:
        own, width = weights / "encoder", config.lyrics.width
        self.caption = load_linear(own / "text_projector", config.text_width, width)
        self.lyrics = Encoder(own / "lyric_encoder", config.lyrics, config.text_width)
        timbre = replace(config.lyrics, layers=config.timbre_layers)
        self.timbre = Encoder(own / "timbre_encoder", timbre, LATENT)
        # Every checkpoint has this token, but only XL uses it.
        token = own("timbre_encoder.special_token", 1, 1, width)
        self.timbre_token = token if config.is_xl else None
        self.codes = Quantiser(weights, config)

    def voice(self, ops: Ops, lyrics: Tensor, latents: Tensor) -> Tensor:
        """The start of the condition: the lyrics, then one token for the reference's timbre."""
        timbre = self.timbre(ops, latents[None], self.timbre_token)[:, :1]
        return torch.cat([self.lyrics(ops, lyrics), timbre], 1)

    def __call__(self, ops: Ops, voice: Tensor, caption: Tensor) -> Tensor:
        return torch.cat([voice, ops.linear(caption, self.caption)], 1)


class Quantiser:
    """Between five frames of latents and one code, whose digits are levels of six channels."""

    def __init__(self, weights: Weights, config: RendererConfig) -> None:
        stack, width = replace(config.lyrics, layers=config.pooler_layers), config.lyrics.width
        inward, outward, digits = weights / "tokenizer", weights / "detokenizer", len(config.levels)
        self.acoustic = load_linear(inward / "audio_acoustic_proj", LATENT, width, bias=True)
        self.pooler = Encoder(inward / "attention_pooler", stack, width)
        self.pool_token = inward("attention_pooler.special_token", 1, 1, width)
        self.narrow = load_linear(inward.exact() / "quantizer.project_in", width, digits, bias=True)
        self.widen = load_linear(inward.exact() / "quantizer.project_out", digits, width, bias=True)
        self.spreader = Encoder(outward, stack, width)
        self.frame_tokens = outward("special_tokens", 1, CODE_FRAMES, width)
        self.out = load_linear(outward / "proj_out", width, LATENT, bias=True)
        strides = [math.prod(config.levels[:digit]) for digit in range(digits)]
        self.levels, self.strides = torch.tensor([config.levels, strides], device=weights.device)

    def encode(self, ops: Ops, latents: Tensor) -> Tensor:
        groups = latents.view(-1, CODE_FRAMES, LATENT).to(self.pool_token.dtype)
        pooled = self.pooler(ops, ops.linear(groups, self.acoustic), self.pool_token)[:, 0]
        z = reference.linear(pooled.float(), self.narrow)
        bound = self.levels / (self.levels - 1)
        z = (bound * torch.tanh(z / bound)).clamp(-1, 1)
        digits = ((self.levels - 1) * (z + 1) / 2 + 0.5).floor().long()
        return torch.sum(digits * self.strides, 1)

    def decode(self, ops: Ops, codes: Tensor) -> Tensor:
        values = 2 * (codes[:, None] // self.strides % self.levels) / (self.levels - 1) - 1
        x = reference.linear(values, self.widen).to(self.frame_tokens.dtype)
        x = ops.linear(x, self.spreader.embed)[:, None] + self.frame_tokens
        return ops.linear(self.spreader.attend(ops, x), self.out).flatten(0, 1).float()
