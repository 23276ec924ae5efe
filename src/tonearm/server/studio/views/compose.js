import { blob, post } from "../lib/api.js";
import { button, empty, fill, h, mirror, row, tag } from "../lib/dom.js";
import { dropZone } from "../lib/drop.js";
import {
  area,
  columns,
  field,
  Form,
  input,
  languageField,
  modelField,
  more,
  number,
  select,
  stopButton,
  submit,
} from "../lib/form.js";
import { Jobs } from "../lib/jobs.js";
import { newId, onRemembered, recall, remember, Shelf } from "../lib/saved.js";
import { takeCard } from "../lib/take.js";
import { removeItems } from "../lib/undo.js";
import { clock, shortened, stemOf } from "../lib/words.js";

const PLANNED = ["lyrics", "duration", "bpm", "key", "time_signature", "language"];
const WRITTEN = ["caption", ...PLANNED];
const METRES = [["", "Auto"], ...["2/4", "3/4", "4/4", "6/8"].map((name) => [name[0], name])];
const FORMATS = ["flac", "mp3", "wav", "opus"].map((name) => [name, name.toUpperCase()]);
const LYRICS = "[Verse]\nLeave this blank for an instrumental.";

export async function compose(catalog) {
  const [songs, plans] = [new Shelf("song"), new Shelf("plan")];
  const offers = h("div", { class: "stack list" });
  const takes = h("div", { class: "stack list" });
  const sketch = h("div", { class: "sketch row", role: "status" });
  const undo = button("Undo", undefined, { class: "quiet", hidden: true });
  const form = new Form(
    "compose",
    () => start("Starting…", request(), { title: form.values().caption ?? "Untitled" }),
    field("Caption", area("caption", 2, "Such as: slow piano waltz, warm and a little sad")),
    field("Lyrics", area("lyrics", 5, LYRICS)),
    row(
      button("Write it for me", () => plan("inspire"), {
        title: "A caption and lyrics from a few words",
      }),
      button("Plan first", () => plan("plan"), {
        title: "Fill in the blanks and sketch the melody",
      }),
      undo,
    ),
    offers,
    h(
      "fieldset",
      { class: "stack plan" },
      h("legend", {}, "Plan"),
      columns(
        field("Seconds", number("duration", "Auto")),
        field("BPM", number("bpm", "Auto")),
        field("Key", input("key", "Auto")),
        field("Time", select("time_signature", METRES)),
      ),
      sketch,
    ),
    columns(
      languageField(catalog.languages.music),
      field("Takes", number("takes", "1", { min: 1, step: 1 })),
    ),
    modelField(catalog, "music"),
    more(
      columns(
        field("Seed", number("seed", "Random")),
        field("Format", select("response_format", FORMATS)),
      ),
    ),
    h(
      "div",
      { class: "row actions" },
      submit("Compose", "compose"),
      stopButton(() => form.stop()),
      h("kbd", {}, "Ctrl+Enter"),
    ),
  );
  const zone = dropZone({
    label: "Drop or choose a recording of your own",
    hint: "To cover, repaint or extend it",
    params: "file",
    onfile: (file) =>
      songs.put({ id: (dropped = newId()), title: stemOf(file.name), file, plan: {} }),
  });
  const jobs = new Jobs("compose", collect);
  let dropped; // The id of the latest recording, whose card opens ready to cover it.
  let codes = recall("codes"); // The melody, which fits only the plan that it was written for.

  function setCodes(next) {
    remember("codes", next);
    showCodes(next);
  }

  function showCodes(next) {
    codes = next;
    const drop = button("Discard", () => setCodes(null), {
      class: "quiet",
      "aria-label": "Discard the melody",
    });
    const advice = h("p", { class: "hint" }, "Changing the lyrics or numbers plans a new one.");
    fill(
      sketch,
      codes && [tag(`Melody sketched, ${clock(codes.length / 5)}`, "good"), drop, advice],
    );
  }

  function showPlan(plan, way = "Undo") {
    const before = { ...form.values(), codes };
    form.set(Object.fromEntries(WRITTEN.map((name) => [name, plan[name]])));
    setCodes(plan.codes);
    [undo.hidden, undo.textContent] = [false, way];
    undo.onclick = () => showPlan(before, way === "Undo" ? "Redo" : "Undo");
  }

  async function usePlan({ id, plan }) {
    const { old } = await plans.remove(id);
    if (old[0]) showPlan(plan); // Otherwise another tab has used it.
  }

  /** A plan fills the form by itself only if that still holds what the plan was made from. */
  function offer(item) {
    const values = form.values();
    const isWanted = item.from && WRITTEN.every((name) => values[name] === item.from[name]);
    if (isWanted) usePlan(item);
    const discard = () => removeItems("Discarded the plan.", [plans, item.id]);
    return h(
      "div",
      { class: "stack offer", role: "status", hidden: Boolean(isWanted) },
      h("p", {}, "A plan is ready. It would replace what you have changed since you asked for it."),
      h("p", { class: "hint clamp", dir: "auto" }, item.plan.caption),
      row(
        button("Use the plan", () => usePlan(item)),
        button("Discard the plan", discard, { class: "quiet" }),
      ),
    );
  }

  function parts() {
    const { model, seed, takes, response_format, ...plan } = form.values();
    return { plan, model, seed, takes, response_format };
  }

  function request() {
    const { plan, ...rest } = parts();
    return songRequest(codes ? { plan: { ...plan, codes }, ...rest } : { ...plan, ...rest });
  }

  function plan(method) {
    const { plan, model, seed } = parts();
    // Lyrics that someone has written are reworked, and never thrown away.
    if (method === "inspire" && plan.lyrics && plan.lyrics !== "[Instrumental]") method = "format";
    else if (method === "inspire") delete plan.lyrics;
    const order = post("/v1/plans", { method, ...plan, model, seed });
    return start("Asking for a plan…", order, { title: "Planning", from: form.values() });
  }

  function start(doing, order, about) {
    const note = { ...about, format: order.body.response_format, labels: form.labels() };
    return form.run(doing, (signal) => jobs.start(order, note, signal));
  }

  async function collect({ object, outputs, notices }, { note }) {
    if (object === "plan") {
      form.tell(notices);
      return [[plans, { id: newId(), plan: outputs[0].plan, from: note.from }]];
    }
    const sounds = await Promise.all(outputs.map(({ url }) => blob({ path: url })));
    return [...outputs.entries()].reverse().map(([index, { plan, seed }]) => {
      const file = new File([sounds[index]], `song.${note.format}`, { type: sounds[index].type });
      const title = plan.caption || note.title;
      return [songs, { id: newId(), title, origin: note.origin, file, plan, seed, notices }];
    });
  }

  function card(take) {
    const removed = `Removed “${shortened(take.title, 60)}”.`;
    return takeCard(take, take.id === dropped && "cover", {
      saveShape: (shape) => songs.update(take.id, () => ({ shape })),
      remove: () => removeItems(removed, [songs, take.id], `draft.take.${take.id}`),
      editPlan: () => (showPlan(take.plan), form.controls.caption.focus()),
      request(fields) {
        const { model, takes, response_format } = parts();
        return songRequest({ ...fields, model, takes, response_format });
      },
      start(order, note, signal) {
        const title = `${note.origin}: ${take.title}`;
        return jobs.start(order, { ...note, title, format: order.body.response_format }, signal);
      },
    });
  }

  form.element.addEventListener("input", ({ target }) => {
    if (codes && PLANNED.includes(target.name)) setCodes(null);
  });
  showCodes(codes);
  onRemembered("codes", showCodes);
  const drawTakes = mirror(takes, card);
  await songs.follow((items) => drawTakes(items.toReversed()));
  await plans.follow(mirror(offers, offer));
  const nothing = empty(
    "compose",
    "No takes yet",
    "Drag over a take’s waveform to repaint that part.",
  );
  const results = h(
    "section",
    { class: "stack songs" },
    zone.element,
    h("h2", {}, "Takes"),
    jobs.element,
    takes,
    nothing,
  );
  return {
    element: h("div", { class: "split" }, h("div", { class: "card" }, form.element), results),
    request,
  };
}

function songRequest(body) {
  return { ...post("/v1/songs", body), isJob: true, output: `song.${body.response_format}` };
}
