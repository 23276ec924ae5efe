"""The backbone, the audio encoder that feeds it, and the depth decoder that makes its frames."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.contracts.chat import MAX_CONTEXT
from tonearm.kernels.ops import Linear, Ops, Span
from tonearm.models.lfm3_audio.codec import Decoder, Encoder
from tonearm.models.lfm3_audio.config import Config
from tonearm.models.lfm3_audio.features import ENCODER_POSITIONS, MELS, STRIDE
from tonearm.nn.layers import load_linear, load_matrix, load_norm, load_table
from tonearm.nn.transformer import State, Transformer
from tonearm.weights.quantised import look_up
from tonearm.weights.tensors import Source, Weights

WEIGHT_FILES = ("model.safetensors", "audio_tokenizer/model.safetensors")


class Networks:
    def __init__(
        self,
        config: Config,
        sources: Sequence[Source],
        device: torch.device,
        dtype: torch.dtype,
        bits: int = 32,
    ) -> None:
        # Both files have an `encoder.lfm`, so they must not share a namespace.
        main, codec = Weights(sources[0], device, dtype, bits), Weights(sources[1], device, dtype)
        self.backbone = Backbone(main, config)
        # Its makers publish only the backbone in 4 bits.
        self.ear = AudioEncoder(main.at_least(8), config)
        self.depth = DepthDecoder(main.at_least(8), config)
        self.decoder = Decoder(codec, config)
        self.encoder = Encoder(codec.exact(), config) if config.codec.conv_width else None
        for source in sources:
            source.finish()


class Backbone:
    def __init__(self, weights: Weights, config: Config) -> None:
        own, width = weights / "lfm.model", config.backbone.width
        self.head = Linear(load_table(own / "embed_tokens", config.vocabulary, width))
        self.transformer = Transformer(own, config.backbone, MAX_CONTEXT)
        self.norm = load_norm(own / "embedding_norm", width, config.backbone.eps)
        self.frames = weights(
            "codebook_embedding.weight", config.codebooks * config.codebook_size, width
        )
        self.offsets = (torch.arange(config.codebooks) * config.codebook_size).to(weights.device)

    def embed(self, entries: Tensor, frame_token: int) -> Tensor:
        """An entry is a token and then a frame's codes, which count only if the token says so."""
        tokens, codes = entries[..., 0], entries[..., 1:].clamp(min=0)
        frames = self.frames[codes + self.offsets].sum(-2)
        words = look_up(self.head.weight, tokens.clamp(min=0), frames.dtype)
        return torch.where(tokens[..., None] == frame_token, frames, words)


class AudioEncoder:
    def __init__(self, weights: Weights, config: Config) -> None:
        down, stack = weights / "encoder.downsample", weights / "encoder.lfm.lfm"
        channels, width, wide = config.conv_channels, config.encoder.width, config.backbone.width

        def conv(name: str, *shape: int) -> tuple[Tensor, Tensor]:
            return down(f"{name}.weight", channels, *shape), down(f"{name}.bias", channels)

        self.strided = [conv(f"conv_{name}", 1, 3, 3) for name in ("in", "mid", "end")]
        self.pointwise = [None, *(conv(f"lin_{name}", channels, 1, 1) for name in ("mid", "end"))]
        flat = down("lin_out.weight", width, channels * MELS // STRIDE, 1)[..., 0]
        self.flatten = Linear(flat, down("lin_out.bias", width))
        self.transformer = Transformer(stack, config.encoder, ENCODER_POSITIONS)
        self.norm = load_norm(stack / "embedding_norm", width, config.encoder.eps)
        self.adapter_norm = load_norm(weights / "mlp.model.0", width, 1e-5, centred=True)
        self.adapter_in = load_linear(weights / "mlp.model.1", width, wide, bias=True)
        self.adapter_out = load_linear(weights / "mlp.model.3", wide, wide, bias=True)

    def __call__(
        self, ops: Ops, features: Tensor, frames: Tensor, span: Span, states: Sequence[State]
    ) -> Tensor:
        """`features` has one token of context first, and each row has so many real `frames`."""
        x, first = features.mT[:, None].to(self.norm.weight.dtype), STRIDE * (span.starts == 0)
        for (weight, bias), pointwise in zip(self.strided, self.pointwise, strict=True):
            # Beyond a clip's two ends, each conv must see zeros and not what a bias makes of them.
            time = torch.arange(x.shape[3], device=x.device)
            x = x * ((time >= first[:, None]) & (time < frames[:, None]))[:, None, None]
            x = F.conv2d(x, weight, bias, stride=2, padding=1, groups=x.shape[1])
            x = F.silu(F.conv2d(x, *pointwise) if pointwise else x)
            first, frames = first // 2, (frames + 1) // 2
        x = ops.linear(x[..., 1:].flatten(1, 2).mT.contiguous(), self.flatten)
        x = ops.norm(self.transformer(ops, x, span, states), self.norm)
        x = ops.linear(x, self.adapter_in, norm=self.adapter_norm, activation="gelu")
        return ops.linear(x, self.adapter_out)


class DepthDecoder:
    """Fills in a frame's codes over a few passes, in a given order."""

    def __init__(self, weights: Weights, config: Config) -> None:
        self.config, width, size = config, config.depth.width, config.codebook_size
        books = [weights / "depth_embeddings" / book for book in range(config.codebooks)]
        self.spread = load_linear(
            weights / "depth_linear", config.backbone.width, len(books) * width, bias=True
        )
        self.mask = weights("mask_embedding", width)
        self.transformer = Transformer(weights / "depthformer.model", config.depth, len(books))
        self.norm = load_norm(weights / "depthformer.model.embedding_norm", width, config.depth.eps)
        tables = {f"depth_embeddings.{n}.embedding.weight": size for n in range(len(books))}
        self.heads = Linear(load_matrix(weights, width, tables))
        self.gains = torch.stack([book.exact()("embedding_norm.weight", width) for book in books])
        for book in books:
            book.skip("to_logits.weight", size, width)  # a copy of its embedding

    def embed(self, books: Tensor, codes: Tensor) -> Tensor:
        ids = books * self.config.codebook_size + codes.clamp(min=0)
        return look_up(self.heads.weight, ids, self.mask.dtype)

    def logits(self, ops: Ops, inputs: Tensor, books: Tensor) -> Tensor:
        """Of each row's `books`, one after another. May overwrite `inputs`."""
        places = books.long()[..., None]
        x = ops.norm(self.transformer(ops, inputs).take_along_dim(places, 1), self.norm)
        x = (F.rms_norm(x.float(), x.shape[2:], eps=self.norm.eps) * self.gains[books]).to(x.dtype)
        # A batch's rows want different heads, and all of them are only a pass's worth of weights.
        every = ops.linear(x, self.heads).unflatten(2, (self.config.codebooks, -1))
        return torch.take_along_dim(every, places[..., None], 2).flatten(0, 2)

    def __call__(
        self, ops: Ops, hidden: Tensor, order: Tensor, draws: Tensor, seen: Tensor, slots: Tensor
    ) -> Tensor:
        """The codes, as [batch, codebooks]. `draws` has a row for each code of one pass."""
        batch, books = order.shape
        base = ops.linear(hidden, self.spread).view(batch, books, -1)
        # A padding row has no real order, and its codes must still be valid indices.
        known, codes = self.mask.repeat(batch, books, 1), torch.zeros_like(order)
        rows = torch.arange(batch, device=order.device)[:, None]
        owners, count = slots[:, None] * books + order, self.config.passes
        passes = zip(order.chunk(count, 1), owners.chunk(count, 1), strict=True)
        for salt, (chosen, own) in enumerate(passes):
            logits = self.logits(ops, base + known, chosen)
            drawn = order.new_empty(chosen.shape)
            ops.sample(logits, draws, salt, drawn.view(-1), seen=seen, owners=own.flatten())
            codes[rows, chosen] = drawn
            if salt + 1 < count:
                known[rows, chosen] = self.embed(chosen, drawn)
        return codes
