"""Small books, and a stand-in voice whose every take can be read back from its sound."""

import io
import zipfile
import zlib
from dataclasses import dataclass, field

import av
import numpy as np

from tonearm import Audio, RunawayError, Segment, Speaker, Transcript, Word
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import PreparedModel

CONTAINER = """<?xml version="1.0"?>
<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">
<rootfiles><rootfile full-path="OPS/book.opf"/></rootfiles></container>"""
PACKAGE = """<package xmlns="http://www.idpf.org/2007/opf" xmlns:dc="http://purl.org/dc/elements/1.1/">
<metadata><dc:title>Salt & Rope</dc:title><dc:creator>Ann&nbsp;Vale</dc:creator>
<dc:language>en</dc:language><meta name="cover" content="art"/></metadata><manifest>
<item id="b" href="text/Second%20Part.xhtml"/><item id="a" href="text/one.xhtml"/>
<item id="n" href="text/notes.xhtml"/><item id="art" href="../art.png"/>{contents}</manifest>
<spine><itemref idref="a"/><itemref idref="n" linear="no"/><itemref idref="b"/></spine></package>"""
NAV = """<html xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops"><body>
<nav epub:type="toc"><ol><li><a href="text/one.xhtml">../../The Harbour</a>
<ol><li><a href="text/one.xhtml#tide">A section</a></li></ol></li>
<li><a href="text/Second%20Part.xhtml">The Sea</a></li>
<li><a href="text/Second%20Part.xhtml#home">Home</a></li></ol></nav></body></html>"""
NCX = """<ncx xmlns="http://www.daisy.org/z3986/2005/ncx/"><navMap>{}</navMap></ncx>""".format(
    "".join(
        f"<navPoint><navLabel><text>{title}</text></navLabel>"
        f'<content src="text/{link}"/></navPoint>'
        for title, link in [
            ("../../The Harbour", "one.xhtml"),
            ("The Sea", "Second%20Part.xhtml"),
            ("Home", "Second%20Part.xhtml#home"),
        ]
    )
)
PAGES = {
    "OPS/text/one.xhtml": """<?xml version="1.0"?><html><head><title/></head><body><h1>One</h1>
        <p>The boats<a epub:type="noteref" href="notes.xhtml#1">a</a> lay&nbsp;still
        <span epub:type="pagebreak" title="2">2</span>in the harbour.</p>
        <aside epub:type="footnote"><p>A note.</p></aside><p id="tide">The tide was out.</p>""",
    "OPS/text/notes.xhtml": "<p>Notes that nobody reads.</p>",
    "OPS/text/second part.xhtml": "<p>They sailed at dawn.</p><p id='home'>And they came home.</p>",
}


def picture():
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt = 8, 8, "rgb24"
    frame = av.VideoFrame.from_ndarray(np.full((8, 8, 3), 90, np.uint8), "rgb24")
    return bytes((codec.encode(frame) + codec.encode())[0])


def epub_members(version=3):
    contents = {
        2: '<item id="toc" href="toc" media-type="application/x-dtbncx+xml"/>',
        3: '<item id="toc" href="toc" properties="nav"/>',
    }
    return PAGES | {
        "META-INF/container.xml": CONTAINER,
        "OPS/book.opf": PACKAGE.format(contents=contents[version]),
        "OPS/toc": NAV if version == 3 else NCX,
        "art.png": picture(),
    }


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)
    return file.getvalue()


@dataclass
class StandIn:
    """A synthesizer and a recogniser. `slip(text, attempt)` gives what a take really says, or
    None for a runaway; `mishear(text)` gives what that is heard as.
    """

    slip: object = lambda text, attempt: text
    mishear: object = lambda text: text
    skim: object = lambda text: text  # what only a brief hearing does
    said: list = field(default_factory=list)
    heard: int = 0
    piece_size, language, speaks_markers, voices = 12, "en", False, ()
    voice_source = "preset"
    takes_differ = may_skip_words = True
    reads_voice_files = reads_phonemes = times_words = False
    name, languages, rate = "stand-in", ("en",), 16_000

    def __post_init__(self):
        self._texts = {}
        self.speaker = Speaker("en_US-ljspeech-medium", LoadOptions())
        self.speaker._synthesizer = lambda checkpoint: self

    def check(self, request):
        return self.language if request.language == "auto" else request.language

    def prepare(self, request, is_live):
        return PreparedModel(self.rate, 4, False, lambda takes: [self._say(take) for take in takes])

    def _say(self, take):
        text = self.slip(take.piece.text, self.said.count(take.piece.text))
        self.said.append(take.piece.text)
        if text is None:
            return take.finish(RunawayError())
        # Noise in bursts, as peaky as speech. Its exact length tells the takes apart.
        length = self.rate // 16 * len(text) + zlib.crc32(text.encode()) % 997
        bursts = 0.3 + np.sin(np.arange(length) / 900) ** 8
        bursts[-600:] *= 0.1
        noise = np.cumsum(np.random.default_rng(take.seed).normal(size=length + 8))
        self._texts[length] = text
        take.emit(Audio((0.02 * bursts * (noise[8:] - noise[:-8])).astype("f4"), self.rate))
        return take.finish()

    def transcribe_each(self, audios, brief=False, **options):
        for audio in audios:
            self.heard += brief
            text = self.mishear(self._texts[len(audio.samples)])
            text = self.skim(text) if brief else text
            edges = np.cumsum([0, *(len(word) + 1 for word in text.split())])
            edges = edges * audio.duration / max(edges[-1], 1)
            words = list(map(Word, edges, edges[1:], text.split()))
            yield Transcript([Segment(0, audio.duration, text, words)], "en", audio.duration)
