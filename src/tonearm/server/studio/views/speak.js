import { newSeed, post } from "../lib/api.js";
import { casting, delivery, voiceName } from "../lib/casting.js";
import { button, empty, h, iconButton, saveFile } from "../lib/dom.js";
import { area, field, Form, more, number, submit } from "../lib/form.js";
import { Player } from "../lib/player.js";
import { newId, Shelf } from "../lib/saved.js";
import { RATE, silence, speech, Stream, wav } from "../lib/sound.js";
import { clock, facts, languageName } from "../lib/words.js";

const SETTINGS = ["input", "voice", "style", "language", "model", "seed"];
const BARS = 1000;

export async function speak(catalog) {
  const shelf = new Shelf("speech");
  const takes = h("div", { class: "stack list" });
  const voices = casting(catalog);
  const form = new Form(
    "speak",
    say,
    field("Text", area("input", 5, "What should it say?"), { params: "input text" }),
    voices.fields,
    more(field("Seed", number("seed", "New for each take"), { hint: "A seed repeats a take." })),
    h(
      "div",
      { class: "row actions" },
      submit("Speak", "play"),
      button("Stop", () => (form.stop(), silence()), { class: "while-busy" }),
      h("kbd", {}, "Ctrl+Enter"),
    ),
  );

  function request() {
    const body = { input: "", ...delivery(form.values()), response_format: "wav" };
    return { ...post("/v1/audio/speech", body), output: "speech.wav" };
  }

  function say() {
    return form.run("Speaking…", async (signal) => {
      const order = request();
      order.body.seed ??= newSeed();
      const [stream, chunks] = [new Stream(), []];
      const take = { id: newId(), settings: order.body, isWhole: false };
      const live = liveCard(order.body, stream, () => (take.blob || form.stop(), stream.stop()));
      try {
        for await (const samples of speech(order, signal)) {
          stream.add(samples);
          live.made += samples.length / RATE;
          if (chunks.push(samples) === 1) live.show(takes);
        }
        take.isWhole = true;
      } finally {
        if (chunks.length) {
          Object.assign(take, { blob: wav(chunks), shape: shapeOf(chunks) });
          stream.idle().then(() => live.element.replaceWith(takeCard(take)));
          await shelf.put(take);
        }
      }
    });
  }

  function takeCard(take) {
    const { settings } = take;
    const player = new Player(take.blob, { name: "the take", shape: take.shape });
    const reuse = () => {
      const values = Object.fromEntries(SETTINGS.map((name) => [name, settings[name]]));
      form.set({ ...values, speed: settings.speed ?? 1 });
      form.controls.seed.closest("details").open = true; // Or every take would come out alike.
      voices.refresh();
      form.controls.input.focus();
    };
    const remove = () => (player.destroy(), card.remove(), shelf.remove(take.id));
    const tools = [
      iconButton("again", "Use its text and settings", reuse),
      iconButton("download", "Download", () => saveFile(take.blob, settings.input, "wav")),
      iconButton("remove", "Remove", remove),
    ];
    const card = frame(take, tools, player.element);
    return card;
  }

  takes.append(...(await shelf.all()).reverse().map(takeCard));
  const nothing = empty("speak", "No takes yet", "Each take stays here, to compare and download.");
  const results = h("section", { class: "stack" }, h("h2", {}, "Takes"), takes, nothing);
  const element = h("div", { class: "split" }, h("div", { class: "card" }, form.element), results);
  return { element, request, enter: voices.refresh };
}

function frame({ settings, isWhole }, tools, body) {
  const { voice, style, language, speed, model, seed } = settings;
  const about = facts(
    isWhole === false && "Stopped early",
    style,
    language && languageName(language),
    speed && `${speed}×`,
    model,
    `seed ${seed}`,
  );
  const title = h("div", {}, h("h3", {}, voiceName(voice)), h("p", { class: "hint" }, about));
  return h(
    "article",
    { class: "card stack take" },
    h("header", {}, title, h("div", { class: "tools" }, tools)),
    h("p", { class: "clamp prose", dir: "auto" }, settings.input.slice(0, 400)),
    body,
  );
}

/** Stands in for a take until it has been both made and heard. */
function liveCard(settings, stream, stop) {
  const [bar, time] = [h("progress", { "aria-label": "Played" }), h("span", { class: "time" })];
  const player = h("div", { class: "player" }, iconButton("stop", "Stop", stop, "play"), bar, time);
  const live = { element: frame({ settings }, [], player), made: 0 };
  live.element.classList.add("live");
  const tick = () => {
    bar.value = stream.played / live.made || 0;
    time.textContent = `${clock(stream.played)} / ${clock(Math.round(live.made))}`;
    if (live.element.isConnected) setTimeout(tick, 100);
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
