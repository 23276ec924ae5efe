// A recording as a waveform that plays, and a button that plays a short one.

import WaveSurfer from "../vendor/wavesurfer.js-8.1.2/wavesurfer.esm.js";
import { h, iconButton, relabel } from "./dom.js";
import { silence } from "./sound.js";
import { clock } from "./words.js";

const STEP = 5; // seconds, for an arrow key
const LOOK = {
  // A canvas cannot follow the theme, so these suit both.
  waveColor: "#9d9488",
  progressColor: "#e2622b",
  cursorColor: "#e2622b",
  barWidth: 2,
  barGap: 1,
  barRadius: 2,
  barMinHeight: 1,
  normalize: true,
  cspNonce: document.querySelector("link[nonce]").nonce,
};

export class Player {
  isBroken = false;

  /** `shape` is `{peaks, duration}`, which spares decoding. Without it, `onshape` is given it. */
  constructor(blob, { name, shape, onshape, height = 44, plugins = [] }) {
    const toggle = iconButton("play", `Play ${name}`, () => this.wave.playPause(), "play");
    const time = h("span", { class: "time" });
    const slider = { role: "slider", tabIndex: 0, "aria-label": `Position in ${name}` };
    this.track = h("div", { class: "wave", ...slider, "aria-valuemin": 0, "aria-valuenow": 0 });
    this.track.style.height = `${height}px`;
    this.element = h("div", { class: "player" }, toggle, this.track, time);
    const wave = WaveSurfer.create({ ...LOOK, container: this.track, height, plugins });
    this.wave = wave;

    const pause = () => wave.pause();
    const showTime = () => {
      const [now, length] = [wave.getCurrentTime(), wave.getDuration()];
      const text = `${clock(now)} / ${clock(Math.round(length))}`;
      if (time.textContent === text) return;
      time.textContent = this.track.ariaValueText = text;
      [this.track.ariaValueNow, this.track.ariaValueMax] = [now.toFixed(), length.toFixed()];
    };
    wave.on("play", () => (silence(pause), relabel(toggle, "pause", `Pause ${name}`)));
    wave.on("pause", () => relabel(toggle, "play", `Play ${name}`));
    wave.on("timeupdate", showTime);
    wave.on("ready", (duration) => {
      showTime();
      if (!shape) onshape?.({ peaks: wave.exportPeaks({ maxLength: 1000 }), duration });
    });
    wave.on("error", () => {
      this.isBroken = true;
      this.element.replaceChildren(h("p", { class: "hint" }, "This browser cannot play the file."));
    });
    this.track.onkeydown = (event) => {
      const step = { ArrowLeft: -STEP, ArrowRight: STEP }[event.key];
      if (step) wave.skip(step);
      else if (event.key === " ") wave.playPause();
      else return;
      event.preventDefault();
    };
    wave.loadBlob(blob, shape?.peaks, shape?.duration).catch(() => {}); // "error" has told it.
  }

  destroy() {
    this.wave.destroy();
  }
}

/** `getBlob` is called on each click. Its failure goes to `onerror`. */
export function playButton(label, getBlob, onerror) {
  let isActive = false;
  // It is not awaited, so that a second press can stop the wait.
  const element = iconButton("play", label, () => void (isActive ? silence() : play()), "soft");

  async function play() {
    const [audio, wanted] = [new Audio(), new AbortController()];
    const stop = () => {
      if (wanted.signal.aborted) return;
      wanted.abort();
      audio.pause();
      URL.revokeObjectURL(audio.src);
      isActive = false;
      relabel(element, "play", label).classList.remove("waiting");
    };
    silence(stop);
    isActive = true;
    relabel(element, "stop", "Stop").classList.add("waiting");
    try {
      const blob = await getBlob(wanted.signal);
      wanted.signal.throwIfAborted();
      element.classList.remove("waiting");
      await Object.assign(audio, { src: URL.createObjectURL(blob), onended: stop }).play();
    } catch (error) {
      stop();
      if (error.name !== "AbortError") onerror(error);
    }
  }

  return element;
}
