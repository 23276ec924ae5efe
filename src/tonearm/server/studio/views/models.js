import { call, get, getCatalog, loadingNote, post, sleep, untilAnswered } from "../lib/api.js";
import { button, errorLine, fill, h, reporting, tag } from "../lib/dom.js";
import { capital, count, facts, roughly, size } from "../lib/words.js";

const GROUPS = {
  speech: "Speech",
  transcription: "Transcription",
  alignment: "Alignment",
  music: "Music",
  conversation: "Conversation",
};
const HISTORY = 40; // readings, a second apart
const WINDOW = 5; // Those that a speed is taken over, since audio is made in bursts.
const STALLED = "The transfer has stalled, and the server keeps trying.";

export function models(catalog) {
  const rows = new Map(
    catalog.models.map((model) => [model.id, modelRow(model, catalog, refresh)]),
  );
  const groups = Object.entries(GROUPS).map(([task, title]) => {
    const own = catalog.models.filter((model) => model.tasks[0] === task);
    own.sort((a, b) => b.on_disk - a.on_disk);
    return [
      h("h2", {}, title),
      h(
        "ul",
        { class: "card rows" },
        own.map(({ id }) => rows.get(id).element),
      ),
    ];
  });
  const tiles = {
    memory: tile("Memory"),
    gpu: tile("GPU memory"),
    spoken_seconds: tile("Speaking"),
    heard_seconds: tile("Transcribing"),
  };
  const summary = h("p", { class: "hint" });
  const readings = [];
  let [visit, asked, shown] = [null, 0, 0];

  async function refresh() {
    const number = ++asked;
    const [{ models }, status] = await Promise.all([getCatalog(), get("/v1/status")]);
    if (number < shown) return; // A later answer came first.
    shown = number;
    for (const model of models) rows.get(model.id)?.show(model);
    const [here, loaded] = ["on_disk", "loaded"].map((name) =>
      models.filter((model) => model[name]),
    );
    summary.textContent = facts(
      `${count(here.length, "model")} on disk`,
      `${loaded.length} loaded`,
      `${count(status.jobs, "job")} running`,
      `tonearm ${status.version}`,
    );
    if (readings.push(status) > HISTORY + WINDOW) readings.shift();
    for (const name of ["memory", "gpu"]) showMemory(tiles[name], status[name]);
    for (const name of ["spoken_seconds", "heard_seconds"]) showSpeed(tiles[name], readings, name);
  }

  async function enter() {
    readings.length = 0;
    for (const own = (visit = {}); visit === own; await sleep(1)) {
      if (!document.hidden) await untilAnswered(refresh);
    }
  }

  tiles.gpu.element.hidden = true;
  const top = h(
    "div",
    { class: "tiles" },
    Object.values(tiles).map((tile) => tile.element),
  );
  return {
    element: h("div", { class: "stack models" }, top, summary, groups),
    request: () => ({ path: "/v1/catalog", note: "Memory and running totals are at /v1/status." }),
    enter,
    leave: () => (visit = null),
  };
}

function tile(title) {
  const [figure, note] = [h("strong", {}, "…"), h("p", { class: "hint" })];
  const picture = h("div", { class: "picture" });
  const element = h("div", { class: "card tile" }, h("h2", {}, title), figure, note, picture);
  return { element, title, figure, note, picture };
}

function showMemory({ element, title, figure, note, picture }, memory) {
  element.hidden = !memory;
  if (!memory) return;
  figure.textContent = size(memory.used);
  note.textContent = facts(`of ${size(memory.total)}`, memory.name);
  fill(picture, h("progress", { value: memory.used / memory.total, "aria-label": title }));
}

function showSpeed({ figure, note, picture }, readings, name) {
  const speeds = readings.map((reading, index) => {
    const earlier = readings[Math.max(index - WINDOW, 0)];
    return Math.max((reading[name] - earlier[name]) / (reading.time - earlier.time), 0) || 0;
  });
  const [speed, total] = [speeds.at(-1), readings.at(-1)[name]];
  figure.textContent = speed ? `${speed.toFixed(1)}×` : "Idle";
  note.textContent = facts(
    speed && "real time",
    total ? `${roughly(total)} so far` : "nothing so far",
  );
  const bars = Array.from({ length: HISTORY }, (_, index) => {
    const bar = h("i");
    bar.style.height = `${(100 * (speeds.at(index - HISTORY) ?? 0)) / Math.max(...speeds, 1)}%`;
    return bar;
  });
  fill(picture, bars);
}

function verbFor({ loaded, downloading, on_disk }) {
  return loaded ? "Unload" : on_disk && !downloading ? "Load" : "Download";
}

function modelRow(first, catalog, refresh) {
  const [state, note] = [h("span"), h("p", { class: "hint" })];
  // The server keeps why a download or a load failed. A press that it refuses is this tab's news.
  const [failure, refusal] = [errorLine(), errorLine()];
  const [bar, weight] = [h("progress", { "aria-label": first.id }), h("span", { class: "time" })];
  const action = button("", async () => {
    if (model.loading) return;
    const path = `/v1/models/${encodeURIComponent(model.id)}/${verbFor(model).toLowerCase()}`;
    isPressed = true;
    show(model);
    // The size is beside the button, so there is no need to ask.
    await reporting(refusal, () => call({ ...post(path), maxDownload: null }));
    await untilAnswered(refresh).finally(() => (isPressed = false));
    show(model);
  });
  let [model, isPressed] = [first, false];

  function show(next) {
    if (next.error || verbFor(next) !== verbFor(model)) fill(refusal);
    const { id, loaded, loading, downloading, on_disk: isHere, bytes, error } = (model = next);
    action.textContent = verbFor(model);
    action.ariaLabel = `${verbFor(model)} ${id}`;
    action.ariaDisabled = String(loading || isPressed);
    weight.textContent = bytes ? size(bytes) : "";
    fill(state, loaded ? tag("Loaded", "good") : isHere && !downloading && tag("On disk"));
    note.textContent = loading ? facts(loadingNote(model), model.stalled && STALLED) : "";
    // A screen reader would announce it again at every refresh.
    if (failure.textContent !== (error ?? "")) failure.textContent = error ?? "";
    bar.hidden = !(loading || isPressed);
    if (downloading && bytes) bar.value = model.bytes_on_disk / bytes;
    else bar.removeAttribute("value");
  }

  show(first);
  const isDefault = Object.values(catalog.defaults).includes(first.id);
  const about = facts(
    capital(first.about),
    first.licence && `Licence: ${first.licence}`,
    isDefault && "Default",
  );
  const words = h(
    "div",
    { class: "grow" },
    h("div", { class: "row" }, h("h3", {}, first.id), state),
    h("p", { class: "hint" }, about),
    h("p", { class: "hint" }, first.notice),
    bar,
    note,
    failure,
    refusal,
  );
  return {
    element: h("li", { class: "model" }, words, h("div", { class: "row" }, weight, action)),
    show,
  };
}
