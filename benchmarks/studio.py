"""How soon the studio plays streamed speech, and how smoothly a long transcript scrolls.

    PYTHONPATH=tests python benchmarks/studio.py [playback] [scrolling]

Playback is timed in headless Chromium from the response's first byte to when the device is to
sound its first sample, with the latency that the device reports. A gap is a block that does not
start on the sample after the last. Scrolling moves an hour of made-up text by 40 pixels a frame,
and then by a whole window a frame, and times the frames.
"""

import sys
from contextlib import closing
from itertools import pairwise

import numpy as np
from support.browser import Tab, chromium
from support.serving import served

from tonearm.catalog.published import DEFAULT_PIPER

TEXT = "The tide was out, and the boats lay still in the harbour. Nobody came down to the quay. "
FIRST_BYTE = """() => performance.getEntriesByType("resource")
  .findLast(({ name }) => name.endsWith("/speech")).responseStart"""
KEEP_TRANSCRIPT = """async (text) => {
  const { Shelf } = await import("/studio/lib/saved.js");
  const { wav } = await import("/studio/lib/sound.js");
  const said = text.trim().split(" ").slice(0, 12);
  const segments = Array.from({ length: 900 }, (_, n) => ({
    start: 4 * n, end: 4 * n + 4, text: said.join(" "),
    words: said.map((text, k) => ({ start: 4 * n + k / 3, end: 4 * n + (k + 1) / 3, text })),
  }));
  const transcript = { segments, duration: 3600, language: "en" };
  await new Shelf("transcript").put({ id: 1, title: "An hour", transcript });
  const file = new File([wav([new Int16Array(8000 * 3600)], 8000)], "hour.wav");
  await new Shelf("recording").put({ id: 1, file });
}"""
OPEN = """async () => {
  const start = performance.now();
  location.hash = "transcribe";
  while (!document.querySelector(".segment")) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""
SCROLL = """async (step) => {
  const times = [];
  for (scrollTo(0, 0); times.length < 300; scrollTo(0, (scrollY + step) % 40000)) {
    times.push(await new Promise(requestAnimationFrame));
  }
  return times;
}"""


def playback(tab):
    tab.open("speak")
    waits, gaps, joints = [], 0, 0
    for _ in range(5):
        tab.field("Text").fill(TEXT * 3)
        tab.page.evaluate("blocks.length = 0")
        tab.button("Speak").click()
        tab.view.locator(".live").first.wait_for()
        tab.view.locator("form:not(.busy)").wait_for()
        blocks = tab.page.evaluate("blocks")
        waits.append(blocks[0]["at"] - tab.page.evaluate(FIRST_BYTE))
        slips = [b["when"] - a["when"] - a["samples"] / 24_000 for a, b in pairwise(blocks)]
        gaps, joints = gaps + sum(abs(slip) > 1e-6 for slip in slips), joints + len(slips)
    print(f"first byte to sound: {np.round(waits)} ms; {gaps} gaps in {joints} joints")


def scrolling(tab):
    tab.open("speak")
    tab.page.evaluate(KEEP_TRANSCRIPT, TEXT)
    print(f"10,800 words open in {tab.page.evaluate(OPEN):.0f} ms")
    for step in (40, 860):
        frames = np.diff(tab.page.evaluate(SCROLL, step))
        median, p99 = np.percentile(frames, [50, 99])
        late = f"{(frames > 25).sum()} of {len(frames)} late"
        print(f"{step} px a frame: median {median:.1f} ms, p99 {p99:.1f} ms, {late}")


if __name__ == "__main__":
    with served(models=[DEFAULT_PIPER], device="cpu") as server, chromium() as browser:
        for measure in (playback, scrolling):
            if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
                with closing(Tab(browser, server.url)) as tab:
                    measure(tab)
