"""Text to ids. No tokenizer here knows any control token, so users' text can never become one."""

import json
import re
import zlib
from typing import Any, Protocol

import tokenizers

from tonearm.errors import Error
from tonearm.folder import Folder

QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA_SPLIT = QWEN_SPLIT.replace(r"|\p{N}|", r"|\p{N}{1,3}|")


def byte_level_spec(vocabulary: dict[str, int], merges: list[str], split: str) -> dict[str, Any]:
    """The contents of a tokenizer.json for byte-level BPE, with no added tokens."""
    byte_level = dict(type="ByteLevel", add_prefix_space=False, trim_offsets=False, use_regex=False)
    splitter = dict(type="Split", pattern={"Regex": split}, behavior="Isolated", invert=False)
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [splitter, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


class Tokenizer(Protocol):
    size: int  # of the vocabulary

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: list[int]) -> str: ...


class _Library:
    size: int
    _added: frozenset[int] = frozenset()

    def _build(self, spec: dict[str, Any]) -> None:
        loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(spec))
        # From version 1.0 on, the library encodes only with a compiled tokenizer.
        self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def decode(self, ids: list[int]) -> str:
        """Without control tokens, and without bytes that make no character."""
        text = self._tokenizer.decode(
            [token for token in ids if token < self.size and token not in self._added]
        )
        return str(text).replace("\ufffd", "")


class QwenTokenizer(_Library):
    """Byte-level BPE from a folder's vocab.json and merges.txt."""

    def __init__(self, folder: Folder) -> None:
        try:
            lines = (folder / "merges.txt").read_bytes().decode("utf-8-sig").splitlines()
            vocabulary = json.loads((folder / "vocab.json").read_bytes())
            self.size = len(vocabulary)
            merges = [line for line in lines if line and not line.startswith("#version")]
            spec = byte_level_spec(vocabulary, merges, QWEN_SPLIT)
            self._build(spec | {"normalizer": {"type": "NFC"}})
        except Exception as error:  # The library raises nothing narrower.
            raise Error(f"Cannot read vocab.json and merges.txt in {folder} ({error}).") from error


class MarkedTokenizer(_Library):
    """From a tokenizer.json, whose added tokens are set aside as `markers`."""

    def __init__(self, path: Folder) -> None:
        try:
            spec = json.loads(path.read_bytes())
            self.markers = {token["content"]: token["id"] for token in spec["added_tokens"]}
            self.size, self._added = len(spec["model"]["vocab"]), frozenset(self.markers.values())
            self._build(
                spec
                | {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
            )
        except Exception as error:
            raise Error(f"Cannot read {path} as a tokenizer ({error}).") from error


class StandInTokenizer:
    """For random weights: no files, and about 1.3 ids for an English word, like the real one."""

    def __init__(self, size: int) -> None:
        self.size = size

    def encode(self, text: str) -> list[int]:
        parts = re.findall(r"[a-zA-Z]{1,7}|[^a-zA-Z ]", text)
        return [zlib.crc32(part.encode()) % self.size for part in parts]

    def decode(self, ids: list[int]) -> str:
        return " la" * len(ids)
