// A song's card, on whose waveform one drags to repaint a part or to add an ending.

import Regions from "../vendor/wavesurfer.js-8.1.2/regions.esm.js";
import { showCode } from "./code.js";
import { button, h, iconButton, noticeList, row, saveFile } from "./dom.js";
import { area, choice, columns, fault, field, Form, number, stopButton, submit } from "./form.js";
import { Player } from "./player.js";
import { onRemembered } from "./saved.js";
import { capital, clock, facts, stemOf } from "./words.js";

const MODES = ["repaint", "extend", "cover"];
const NO_SPAN = "“To second” must be after “From second”. Type them, or drag over the waveform.";
const NO_SECONDS = "Type how many seconds to add before or after it.";
const SHADE = "#e2622b33";
const MAX_DRAGGED = 60; // seconds that the handle adds; more can be typed
const MAX_DRAWN = 120e6; // bytes, which ten minutes of WAV stay under

/** `actions`: `saveShape`, `remove`, `editPlan`, `request(fields)` and `start(request, note, signal)`. */
export function takeCard(take, firstMode, actions) {
  const { plan, file } = take;
  const regions = Regions.create();
  const player = new Player(file.size < MAX_DRAWN ? file : new Blob(), {
    name: "the take",
    height: 80,
    plugins: [regions],
    shape: take.shape,
    onshape: actions.saveShape,
  });
  const tail = h("input", { type: "range", class: "tail", max: MAX_DRAGGED, value: 0 });
  tail.ariaLabel = tail.title = "Drag to add seconds at the end";
  player.element.prepend(h("div", { class: "lanes" }, player.track, tail));

  const panels = {
    repaint: columns(
      field("From second", number("start", "0"), { params: "start span" }),
      field("To second", number("end", "")),
    ),
    extend: columns(
      field("Seconds before", number("before", "0")),
      field("Seconds after", number("after", "0"), { params: "after extending" }),
    ),
    cover: field(
      "How closely to follow it",
      h("input", { type: "range", name: "cover_strength", max: 1, step: 0.05, value: 1 }),
    ),
  };
  const go = submit("Repaint");
  const hear = button("Play the part", () => regions.getRegions()[0]?.play(true), { icon: "play" });
  const form = new Form(
    `take.${take.id}`,
    send,
    choice(
      "mode",
      "What to do",
      MODES.map((mode) => [mode, capital(mode)]),
    ),
    Object.values(panels),
    field(
      "What it should be like",
      Object.assign(area("caption", 2), { value: plan.caption ?? "" }),
    ),
    field(
      "Lyrics of the whole result",
      Object.assign(area("lyrics", 2), { value: plan.lyrics ?? "" }),
    ),
    row(
      go,
      stopButton(() => form.stop()),
      hear,
      button("Close", close, { class: "quiet" }),
      iconButton("code", "Show this edit as code", () => showCode(request())),
    ),
  );
  form.element.classList.add("editor");
  const tools = row(
    MODES.map((mode) => button(capital(mode), () => (open(mode), go.focus()))),
    plan.caption && button("Edit its plan", actions.editPlan, { class: "quiet" }),
  );

  player.element.append(tools);

  function open(mode, values = {}) {
    form.set({ mode, ...values });
    [form.element.hidden, tools.hidden] = [false, true];
    for (const name of MODES) panels[name].hidden = name !== mode;
    [go.textContent, hear.hidden] = [capital(mode), mode !== "repaint"];
    const { start = 0, end, after = 0 } = form.values();
    showTail(mode === "extend" ? after : 0);
    if (mode === "repaint" && "end" in values) return; // The drag has drawn it.
    regions.clearRegions();
    if (mode === "repaint" && end > start)
      regions.addRegion({ start, end, color: SHADE, id: "typed" });
  }

  function close() {
    const hadFocus = form.element.contains(document.activeElement);
    [form.element.hidden, tools.hidden] = [true, false];
    if (hadFocus) tools.children[MODES.indexOf(form.values().mode)].focus({ preventScroll: true });
    regions.clearRegions();
    showTail(0);
  }

  function showTail(seconds) {
    tail.value = seconds;
    tail.style.setProperty("--share", `${(100 * tail.value) / MAX_DRAGGED}%`);
  }

  function dragged(region) {
    for (const other of regions.getRegions()) if (other !== region) other.remove();
    const [start, end] = [region.start, region.end].map((time) => Math.floor(10 * time) / 10);
    open("repaint", { start, end });
  }

  function request() {
    const { mode, caption, lyrics, start = 0, end, before, after, cover_strength } = form.values();
    const own = {
      repaint: { span: end && `${start}:${end}` },
      extend: { before, after },
      cover: { cover_strength },
    };
    // A cover may change the tempo and key, but a new part must fit the rest.
    const kept = mode === "cover" ? ["language"] : ["bpm", "key", "time_signature", "language"];
    const known = Object.fromEntries(kept.map((name) => [name, plan[name] ?? undefined]));
    return actions.request({ [mode]: file, caption, lyrics, ...known, ...own[mode] });
  }

  function send() {
    return form.run("Uploading…", async (signal) => {
      const { mode, start = 0, end = 0, before, after } = form.values();
      if (mode === "repaint" && start < 0) throw fault("start", "“From second” must be 0 or more.");
      if (mode === "repaint" && end <= start) throw fault("end", NO_SPAN);
      if (mode === "extend" && !before && !after) throw fault("after", NO_SECONDS);
      const repainted = `Repainted ${clock(start)} to ${clock(end)}`;
      const origin = { repaint: repainted, extend: "Extended", cover: "Cover" }[mode];
      await actions.start(request(), { origin, labels: form.labels() }, signal);
      close();
    });
  }

  regions.enableDragSelection({ color: SHADE });
  regions.on("region-created", (region) => region.id === "typed" || dragged(region));
  regions.on("region-updated", dragged);
  tail.oninput = () => open("extend", { after: tail.value });
  form.element.addEventListener("input", () => open(form.values().mode));
  onRemembered(`draft.take.${take.id}`, () => form.element.hidden || open(form.values().mode));
  close();
  if (firstMode) open(firstMode);

  const metre =
    plan.time_signature && `${plan.time_signature}/${plan.time_signature === 6 ? 8 : 4}`;
  const seed = "seed" in take ? `seed\u00a0${take.seed}` : "Your recording";
  const about = facts(take.origin, plan.bpm && `${plan.bpm} BPM`, plan.key, metre, seed);
  const title = h(
    "div",
    {},
    h("h3", { class: "clamp" }, take.title),
    h("p", { class: "hint" }, about),
  );
  const download = () => saveFile(file, take.title, file.name.slice(stemOf(file.name).length + 1));
  const icons = [
    iconButton("download", "Download", download),
    iconButton("remove", "Remove", actions.remove),
  ];
  const header = h("header", {}, title, h("div", { class: "tools" }, icons));
  const card = h(
    "article",
    { class: "card stack take" },
    header,
    noticeList(take.notices),
    player.element,
    form.element,
  );
  return Object.assign(card, { destroy: () => player.destroy() });
}
