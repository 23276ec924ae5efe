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
  let visit = null;

  async function refresh() {
    const [{ models }, status] = await Promise.all([getCatalog(), get("/v1/status")]);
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

function modelRow(first, catalog, refresh) {
  const [state, error, note] = [h("span"), errorLine(), h("p", { class: "hint" })];
  const [bar, weight] = [h("progress", { "aria-label": first.id }), h("span", { class: "time" })];
  const action = button("", async () => {
    const path = `/v1/models/${encodeURIComponent(model.id)}/${model.loaded ? "unload" : "load"}`;
    if (model.loading) return;
    show({ ...model, loading: !model.loaded });
    await reporting(error, () => call(post(path)));
    await untilAnswered(refresh);
  });
  let model;

  function show(next) {
    const { id, loaded, loading, on_disk: isHere, bytes } = (model = next);
    const verb = loaded ? "Unload" : isHere ? "Load" : "Download";
    action.textContent = verb;
    action.ariaLabel = `${verb} ${id}`;
    action.ariaDisabled = String(loading);
    weight.textContent = bytes ? size(bytes) : "";
    fill(state, loaded ? tag("Loaded", "good") : isHere && tag("On disk"));
    note.textContent = loading ? loadingNote(model) : "";
    bar.hidden = !loading;
    if (isHere || !bytes) bar.removeAttribute("value");
    else bar.value = model.bytes_on_disk / bytes;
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
    error,
  );
  return {
    element: h("li", { class: "model" }, words, h("div", { class: "row" }, weight, action)),
    show,
  };
}
