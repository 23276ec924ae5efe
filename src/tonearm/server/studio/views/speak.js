import { newSeed, onDisk, post } from "../lib/api.js";
import { casting, delivery, voiceName } from "../lib/casting.js";
import { empty, fill, h, iconButton, mirror, noticeList, saveFile } from "../lib/dom.js";
import { area, check, field, Form, more, number, stopButton, submit } from "../lib/form.js";
import { Player } from "../lib/player.js";
import { ReadAlong } from "../lib/readalong.js";
import { newId, Shelf } from "../lib/saved.js";
import { RATE, silence, speech, Stream, wav } from "../lib/sound.js";
import { offerUndo, removeItems } from "../lib/undo.js";
import { clock, facts, languageName, size } from "../lib/words.js";

const SETTINGS = ["input", "voice", "style", "language", "model", "seed", "check"];
const ALIGNER = "wav2vec2";
const BARS = 1000;
const TICK = 40; // milliseconds

const isKokoro = ({ voice, model }) => (model ? model === "kokoro" : /^[a-z][fm]_/.test(voice));

export async function speak(catalog) {
  const shelf = new Shelf("speech");
  const takes = h("div", { class: "stack list" });
  const voices = casting(catalog);
  const form = new Form(
    "speak",
    say,
    field("Text", area("input", 5, "What should it say?"), { params: "input text" }),
    voices.fields,
    markingField(catalog),
    more(
      field("Seed", number("seed", "New for each take"), { hint: "A seed repeats a take." }),
      check("check", "Check for lost words before playing"),
    ),
    h(
      "div",
      { class: "row actions" },
      submit("Speak", "play"),
      stopButton(() => (form.stop(), silence())),
      h("kbd", {}, "Ctrl+Enter"),
    ),
  );
  const draw = mirror(takes, takeCard);
  const playing = new Set(); // The ids of takes that a live card still stands in for.
  let saved = [];
  const redraw = () => draw(saved.filter(({ id }) => !playing.has(id)).reverse());

  /** As a file, which has no place for word times. */
  function request() {
    const { words, check, ...values } = delivery(form.values());
    const checking = check && { check, stream: false };
    const body = { input: "", ...values, ...checking, response_format: "wav" };
    return { ...post("/v1/audio/speech", body), output: "speech.wav" };
  }

  function say() {
    return form.run("Speaking…", async (signal) => {
      const order = request();
      const settings = { ...order.body, seed: order.body.seed ?? newSeed() };
      const body = { ...settings, words: form.values().words || isKokoro(settings) };
      const [stream, chunks] = [new Stream(), []];
      const take = { id: newId(), settings, voiceName: voices.name(), words: [], notices: [] };
      const live = liveCard(take, stream, () => (take.blob || form.stop(), stream.stop()));
      const onnotices = (notices) => (take.notices.push(...notices), form.tell(notices));
      const onwords = (words) => take.words.push(...words);
      let isWhole = false;
      try {
        for await (const samples of speech({ ...order, body }, signal, onnotices, onwords)) {
          stream.add(samples);
          live.made += samples.length / RATE;
          if (chunks.push(samples) === 1) live.show(takes);
        }
        isWhole = true;
      } finally {
        if (chunks.length) {
          playing.add(take.id);
          Object.assign(take, { isWhole, blob: wav(chunks), shape: shapeOf(chunks) });
          await shelf.put(take);
          stream.idle().then(() => (playing.delete(take.id), live.element.remove(), redraw()));
        }
      }
    });
  }

  function reuse({ settings }) {
    const before = form.values();
    const pick = (from) => Object.fromEntries(SETTINGS.map((name) => [name, from[name]]));
    const use = (from) => (form.set({ ...pick(from), speed: from.speed ?? 1 }), voices.refresh());
    use(settings);
    form.controls.seed.closest("details").open = true; // Or every take would come out alike.
    form.controls.input.focus();
    const isUnspoken = before.input && !saved.some((take) => take.settings.input === before.input);
    if (isUnspoken) offerUndo("Replaced the text that you had typed.", () => use(before));
  }

  function takeCard(take) {
    const player = new Player(take.blob, { name: "the take", shape: take.shape });
    const text = new ReadAlong(take.settings.input, take.words);
    player.wave.on("timeupdate", (time) => time && text.mark(time));
    player.wave.on("finish", () => text.mark());
    const tools = [
      iconButton("again", "Use its text and settings", () => reuse(take)),
      iconButton("download", "Download", () => saveFile(take.blob, take.settings.input, "wav")),
      iconButton("remove", "Remove", () => removeItems("Removed the take.", [shelf, take.id])),
    ];
    const card = frame(take, tools, text.element, noticeList(take.notices), player.element);
    return Object.assign(card, { destroy: () => player.destroy() });
  }

  await shelf.follow((items) => ((saved = items), redraw()));
  const nothing = empty("speak", "No takes yet", "Each take stays here, to compare and download.");
  const results = h("section", { class: "stack" }, h("h2", {}, "Takes"), takes, nothing);
  const element = h("div", { class: "split" }, h("div", { class: "card" }, form.element), results);
  return { element, request, enter: voices.refresh };
}

/** Kokoro times its own words. Other voices need the aligner, which is not downloaded unasked. */
function markingField(catalog) {
  const box = check("words", "Mark each word as it is spoken", onDisk.has(ALIGNER));
  const hint = h("p", { class: "hint" });
  const element = h("div", {}, box, hint);
  const { bytes } = catalog.models.find(({ id }) => id === ALIGNER);
  box.control.addEventListener("refresh", ({ target }) => {
    const { voice, model } = target.form.elements;
    element.hidden = isKokoro({ voice: voice.value, model: model.value });
    const cost = !onDisk.has(ALIGNER) && ` Its first use downloads ${size(bytes)}.`;
    fill(hint, "The speech starts a little later.", cost);
  });
  return element;
}

function frame(take, tools, ...parts) {
  const { voice, style, language, speed, model, seed } = take.settings;
  const about = facts(
    take.isWhole === false && "Stopped early",
    style,
    language && languageName(language),
    speed && `${speed}×`,
    model,
    `seed ${seed}`,
  );
  const name = take.voiceName ?? voiceName(voice);
  const title = h("div", {}, h("h3", {}, name), h("p", { class: "hint" }, about));
  const header = h("header", {}, title, h("div", { class: "tools" }, tools));
  return h("article", { class: "card stack take" }, header, parts);
}

/** Stands in for a take until it has been both made and heard. */
function liveCard(take, stream, stop) {
  const [bar, time] = [h("progress", { "aria-label": "Played" }), h("span", { class: "time" })];
  const player = h("div", { class: "player" }, iconButton("stop", "Stop", stop, "play"), bar, time);
  const text = new ReadAlong(take.settings.input, take.words);
  const live = { element: frame(take, [], text.element, player), made: 0 };
  live.element.classList.add("live");
  const tick = () => {
    bar.value = stream.played / live.made || 0;
    time.textContent = `${clock(stream.played)} / ${clock(Math.round(live.made))}`;
    text.mark(stream.played);
    if (live.element.isConnected) setTimeout(tick, TICK);
  };
  live.show = (list) => {
    list.prepend(live.element);
    live.element.scrollIntoView({ block: "nearest" });
    tick();
  };
  return live;
}

/** From the samples in hand, so that a long take is never decoded whole. */
function shapeOf(chunks) {
  const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
  const peaks = new Float32Array(BARS);
  let place = 0;
  for (const chunk of chunks) {
    for (let index = 0; index < chunk.length; index++) {
      const bar = Math.floor((BARS * place++) / length);
      peaks[bar] = Math.max(peaks[bar], Math.abs(chunk[index]) / 32768);
    }
  }
  return { peaks: [peaks], duration: length / RATE };
}
