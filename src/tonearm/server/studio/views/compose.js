import { blob, post } from "../lib/api.js";
import { button, empty, fill, h, row, tag } from "../lib/dom.js";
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
  submit,
} from "../lib/form.js";
import { Jobs } from "../lib/jobs.js";
import { newId, recall, remember, Shelf } from "../lib/saved.js";
import { takeCard } from "../lib/take.js";
import { clock, stemOf } from "../lib/words.js";

const PLANNED = ["lyrics", "duration", "bpm", "key", "time_signature", "language"];
const METRES = [["", "Auto"], ...["2/4", "3/4", "4/4", "6/8"].map((name) => [name[0], name])];
const FORMATS = ["flac", "mp3", "wav", "opus"].map((name) => [name, name.toUpperCase()]);
const LYRICS = "[Verse]\nLeave this blank for an instrumental.";

export async function compose(catalog) {
  const shelf = new Shelf("song");
  const takes = h("div", { class: "stack list" });
  const sketch = h("div", { class: "sketch row", role: "status" });
  const undo = button("Undo", undefined, { class: "quiet", hidden: true });
  const form = new Form(
    "compose",
    () => start(request(), form.values().caption),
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
    h("div", { class: "row actions" }, submit("Compose", "compose"), h("kbd", {}, "Ctrl+Enter")),
  );
  const zone = dropZone({
    label: "Drop or choose a recording of your own",
    hint: "To cover, repaint or extend it",
    params: "file",
    onfile: (file) => keep({ title: stemOf(file.name), file, plan: {} }, "cover"),
  });
  const jobs = new Jobs("compose", finish);
  let codes = recall("codes"); // The melody, which fits only the plan that it was written for.

  function setCodes(next) {
    remember("codes", (codes = next));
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

  function showPlan(plan) {
    const before = { ...form.values(), codes };
    setPlan(plan);
    undo.hidden = false;
    undo.onclick = () => (setPlan(before), (undo.hidden = true));
  }

  function setPlan(plan) {
    form.set(Object.fromEntries(["caption", ...PLANNED].map((name) => [name, plan[name]])));
    setCodes(plan.codes);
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
    return start(post("/v1/plans", { method, ...plan, model, seed }), "Planning");
  }

  function start(order, title = "Untitled") {
    const note = { title, format: order.body.response_format };
    return form.run("Starting…", (signal) => jobs.start(order, note, signal));
  }

  async function finish({ object, outputs }, note) {
    if (object === "plan") return showPlan(outputs[0].plan);
    const sounds = await Promise.all(outputs.map(({ url }) => blob({ path: url })));
    for (const [index, { plan, seed }] of [...outputs.entries()].reverse()) {
      const file = new File([sounds[index]], `song.${note.format}`, { type: sounds[index].type });
      await keep({ title: plan.caption || note.title, origin: note.origin, file, plan, seed });
    }
  }

  async function keep(values, mode) {
    const take = { id: newId(), ...values };
    await shelf.put(take);
    takes.prepend(card(take, mode));
  }

  function card(take, mode) {
    return takeCard(take, mode, {
      save: () => shelf.put(take),
      remove: () => shelf.remove(take.id),
      editPlan: () => (showPlan(take.plan), form.controls.caption.focus()),
      request(fields) {
        const { model, takes, response_format } = parts();
        return songRequest({ ...fields, model, takes, response_format });
      },
      start(order, origin, signal) {
        const title = `${origin}: ${take.title}`;
        return jobs.start(order, { title, origin, format: order.body.response_format }, signal);
      },
    });
  }

  form.element.addEventListener("input", ({ target }) => {
    if (codes && PLANNED.includes(target.name)) setCodes(null);
  });
  setCodes(codes);
  takes.append(...(await shelf.all()).reverse().map((take) => card(take)));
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
