// The server's books, and the settings for narrating the one that is open.

import { get, isGone, json, post } from "../lib/api.js";
import { casting, delivery } from "../lib/casting.js";
import { empty, fill, h, reporting } from "../lib/dom.js";
import { dropZone } from "../lib/drop.js";
import { check, columns, field, Form, more, number, select, submit } from "../lib/form.js";
import { isOpen } from "../lib/jobs.js";
import { recall, remember } from "../lib/saved.js";
import { announce, onChange } from "../lib/tabs.js";
import { isDeleted } from "../lib/undo.js";
import { Page, PATH, pathOf, TOPIC } from "./book/page.js";

const FORMATS = [
  ["m4b", "M4B, with chapters"],
  ...["mp3", "opus", "flac", "wav"].map((name) => [name, name.toUpperCase()]),
];
const BLANK = { voice: "", style: "", language: "", model: "", seed: "" };
const DEFAULTS = { ...BLANK, speed: 1, check: true, response_format: "m4b" };
const ACTIONS = {
  stopped: "Resume",
  failed: "Try again",
  completed: "Narrate with these settings",
};

export function book(catalog) {
  const zone = dropZone({
    label: "Drop or choose a book",
    hint: "EPUB, HTML, Markdown or text",
    params: "file",
    onfile: add,
  });
  const books = select("", []);
  const shelf = field("Your books", books);
  const intake = new Form(null, () => {}, zone.element, shelf);
  const voices = casting(catalog, () => page?.record?.settings?.voice);
  const start = submit("Narrate");
  const form = new Form(
    "book",
    narrate,
    voices.fields,
    more(
      columns(
        field("Seed", number("seed", "Random")),
        field("Format", select("response_format", FORMATS)),
      ),
      check("check", "Check each piece against its text", true),
    ),
    start,
  );
  const card = h("div", { class: "card last", hidden: true }, form.element);
  const nothing = empty("book", "No book yet", "Drop one in to see its chapters before you start.");
  const place = h("section", { class: "stack tall" });
  let [page, chosen, shownSettings, listings] = [null, recall("book"), null, 0];

  /** A book that was begun through the API can have settings that the form lacks. */
  function settings() {
    const used = Object.entries(page.record.settings ?? {});
    const others = Object.fromEntries(used.filter(([name]) => !(name in DEFAULTS)));
    return { ...others, ...delivery(form.values()) };
  }

  function request() {
    if (!page) return post(PATH, { file: new File([], "book.epub") });
    const note = `Upload a book to ${PATH} for its id, and get ${PATH}/ID to follow it.`;
    return { ...post(`${page.path}/narrate`, settings()), note };
  }

  function narrate() {
    if (isOpen(page.record)) return;
    const doing = ["stopped", "failed"].includes(page.record.status) ? "Resuming…" : "Starting…";
    return form.run(doing, async (signal) => {
      const own = page;
      await own.send(request(), signal);
      own.element.scrollIntoView({ block: "nearest" });
    });
  }

  function add(file) {
    return intake.run(`Reading ${file.name}…`, async (signal) => {
      choose((await json(post(PATH, { file }), signal)).id);
      await announce(TOPIC);
    });
  }

  function choose(id) {
    remember("book", (chosen = id));
  }

  /** A chosen book that was deleted comes back on Undo. */
  async function list() {
    const own = ++listings;
    const kept = (await get(PATH)).data.filter(({ id }) => !isDeleted(pathOf(id)));
    if (own !== listings) return;
    const ids = kept.map(({ id }) => id);
    const id = [chosen, page?.record.id, ids[0]].find((id) => ids.includes(id));
    chosen ??= id;
    fill(
      books,
      kept.map(({ id, title }) => new Option(title, id)),
    );
    books.value = id;
    shelf.hidden = kept.length < 2;
    if (id && id === page?.record.id) return page.refresh();
    const record = id && (await get(pathOf(id)).catch(unlessGone));
    if (own === listings) await open(record);
  }

  async function open(record) {
    page = record ? new Page(record, { settings, onrecord: showState }) : null;
    [card.hidden, shownSettings] = [!page, null];
    fill(place, page?.element ?? nothing);
    page?.follow(record);
    if (page && !record.settings) await voices.refresh();
  }

  function showState(record) {
    start.textContent = ACTIONS[record.status] ?? "Narrate";
    start.ariaDisabled = isOpen(record);
    start.classList.toggle("primary", record.status !== "completed");
    // Other settings would have every piece made again, so a book brings back its own.
    if (!record.settings || JSON.stringify(record.settings) === shownSettings) return;
    shownSettings = JSON.stringify(record.settings);
    form.show({ ...DEFAULTS, ...record.settings });
    voices.refresh();
  }

  const relist = () => reporting(intake.error, list);
  books.onchange = () => (choose(books.value), relist());
  onChange(TOPIC, relist);
  shelf.hidden = true;
  const element = h(
    "div",
    { class: "split" },
    h("div", { class: "card" }, intake.element),
    place,
    card,
  );
  return { element, request, enter: () => relist().then(() => page && voices.refresh()) };
}

function unlessGone(error) {
  if (!isGone(error)) throw error;
}
