import {
  blob,
  call,
  download,
  failure,
  get,
  json,
  post,
  sleep,
  untilAnswered,
} from "../lib/api.js";
import { casting, delivery } from "../lib/casting.js";
import {
  button,
  confirmDelete,
  empty,
  errorLine,
  fill,
  h,
  icon,
  iconButton,
  reporting,
  tag,
} from "../lib/dom.js";
import { dropZone } from "../lib/drop.js";
import { check, columns, field, Form, more, number, select, submit } from "../lib/form.js";
import { isOpen, POLL_SECONDS, progressOf } from "../lib/jobs.js";
import { playButton } from "../lib/player.js";
import { recall, remember } from "../lib/saved.js";
import { capital, clock, count, facts, roughly } from "../lib/words.js";

const PATH = "/v1/books";
const PACE = 16; // characters a second, to guess a length
const FORMATS = [
  ["m4b", "M4B, with chapters"],
  ...["mp3", "opus", "flac", "wav"].map((name) => [name, name.toUpperCase()]),
];
const BLANK = { voice: "", style: "", language: "", model: "", seed: "" };
const DEFAULTS = { ...BLANK, speed: 1, check: true, response_format: "m4b" };
const STATES = {
  new: ["Not started", "", "Narrate"],
  queued: ["Waiting", "busy", "Narrate"],
  in_progress: ["Narrating", "busy", "Narrate"],
  stopped: ["Stopped", "", "Resume"],
  failed: ["Failed", "bad", "Try again"],
  completed: ["Finished", "good", "Narrate with these settings"],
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
  const settings = h("div", { class: "card last", hidden: true }, form.element);
  const nothing = empty("book", "No book yet", "Drop one in to see its chapters before you start.");
  const place = h("section", { class: "stack tall" });
  let page = null;

  function request() {
    if (!page) return post(PATH, { file: new File([], "book.epub") });
    const note = `Upload a book to ${PATH} for its id, and get ${PATH}/ID to follow it.`;
    // A book that was begun through the API can have settings that the form lacks.
    const used = Object.entries(page.record.settings ?? {});
    const others = Object.fromEntries(used.filter(([name]) => !(name in DEFAULTS)));
    return { ...post(`${page.path}/narrate`, { ...others, ...delivery(form.values()) }), note };
  }

  function narrate() {
    return form.run("Starting…", async (signal) => {
      const own = page;
      own.follow(await json(request(), signal));
      own.element.scrollIntoView({ block: "nearest" });
    });
  }

  function add(file) {
    return intake.run("Reading the book…", async (signal) => {
      remember("book", (await json(post(PATH, { file }), signal)).id);
      await list();
    });
  }

  async function list() {
    const { data } = await get(PATH);
    fill(
      books,
      data.map(({ id, title }) => new Option(title, id)),
    );
    books.value = data.find(({ id }) => id === recall("book"))?.id ?? data[0]?.id;
    shelf.hidden = data.length < 2;
    await open(books.value);
    await voices.refresh();
  }

  async function open(id) {
    remember("book", id);
    if (id && page?.path === `${PATH}/${id}`) return;
    const record = id && (await get(`${PATH}/${id}`));
    page = record ? new Page(record, showState, list) : null;
    settings.hidden = !page;
    fill(place, page?.element ?? nothing);
    // Other settings would have every piece made again, so a book brings back its own.
    if (record.settings) form.set({ ...DEFAULTS, ...record.settings });
    page?.follow(record);
  }

  function showState(record) {
    start.textContent = STATES[record.status][2];
    start.disabled = isOpen(record);
    start.classList.toggle("primary", record.status !== "completed");
  }

  books.onchange = () => intake.run("", () => open(books.value).then(voices.refresh));
  shelf.hidden = true;
  const element = h(
    "div",
    { class: "split" },
    h("div", { class: "card" }, intake.element),
    place,
    settings,
  );
  return { element, request, enter: () => reporting(intake.error, list) };
}

/** One book. Only what has changed is drawn again, so that focus and playback are left alone. */
class Page {
  #isFollowing = false;
  #chapters = [];

  constructor(record, onstate, ondelete) {
    Object.assign(this, { path: `${PATH}/${record.id}`, onstate });
    this.error = errorLine();
    this.state = h("div");
    this.about = h("p", { class: "muted" });
    this.line = h("p", { class: "hint" });
    this.bar = h("progress", { "aria-label": "Narration" });
    this.stop = button("Stop", () => this.#send(post(`${this.path}/cancel`)), { icon: "stop" });
    const save = () => download(`${this.path}/content`, record.title, this.record.format);
    this.save = button("Download", () => reporting(this.error, save), {
      icon: "download",
      class: "primary",
    });
    const remove = async () => {
      if (!(await confirmDelete(record.title, "Its audio is removed from the server too."))) return;
      if (isOpen(this.record)) await this.#send(post(`${this.path}/cancel`));
      await call({ path: this.path, method: "DELETE" });
      await ondelete();
    };
    const title = h(
      "div",
      { class: "grow" },
      h("h2", { class: "title", dir: "auto" }, record.title),
      this.about,
    );
    const bin = iconButton("remove", "Delete the book", () => reporting(this.error, remove));
    this.doubts = h("section", { class: "stack doubts" }, h("h2"), h("ol", { class: "card rows" }));
    this.list = h("ol", { class: "card rows chapters" });
    this.element = h(
      "div",
      { class: "stack" },
      h(
        "article",
        { class: "card stack" },
        h("header", {}, title, this.state, bin),
        this.bar,
        this.line,
        this.error,
        this.stop,
        this.save,
      ),
      this.doubts,
      h("h2", {}, "Chapters"),
      this.list,
    );
  }

  async follow(record) {
    this.#show(record);
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    try {
      await sleep(POLL_SECONDS);
      while (isOpen(this.record) && this.element.isConnected) {
        const known = this.record; // A click's reply may overtake this one.
        const next = await untilAnswered(() => get(this.path));
        if (this.element.isConnected && known === this.record) this.#show(next);
        await sleep(POLL_SECONDS);
      }
    } catch ({ message }) {
      this.error.textContent = message;
    }
    this.#isFollowing = false;
  }

  #send(request, line = this.error) {
    return reporting(line, async () => this.follow(await json(request)));
  }

  #show(record) {
    const last = this.record;
    const {
      status,
      pieces,
      pieces_made: made,
      seconds_left: left,
      duration,
    } = (this.record = record);
    const length = duration ? roughly(duration) : `about ${roughly(record.characters / PACE)}`;
    this.about.textContent = facts(record.author, count(record.chapters.length, "chapter"), length);
    fill(this.state, tag(...STATES[status]));
    if (status !== last?.status)
      this.error.textContent = record.error ? failure(record.error).message : "";
    this.stop.hidden = this.bar.hidden = !isOpen(record);
    this.save.hidden = !record.has_content || isOpen(record);
    const done = pieces && `${made.toLocaleString("en")} of ${count(pieces, "piece")}`;
    const isClean =
      status === "completed" && record.settings.check !== false && !record.doubts.length;
    this.#showLine(done, left, isClean);
    this.#showDoubts();
    if (record.chapters.length !== this.#chapters.length) {
      this.#chapters = record.chapters.map((_, index) => this.#chapterRow(index + 1));
      fill(
        this.list,
        this.#chapters.map((chapter) => chapter.element),
      );
    }
    record.chapters.forEach((chapter, index) => this.#chapters[index].show(chapter, status));
    for (const redo of this.element.querySelectorAll(".redo")) redo.disabled = isOpen(record);
    this.onstate(record);
  }

  async #showLine(done, left, isClean) {
    const { record } = this;
    if (isOpen(record)) {
      const stage = await progressOf(record, this.bar);
      const remaining = left && `about ${roughly(left)} left`;
      if (record === this.record) this.line.textContent = facts(stage, done, remaining);
    } else {
      this.line.textContent = done ? facts(`${done} made`, isClean && "none is doubtful") : "";
    }
  }

  #showDoubts() {
    const { doubts, pieces_doubtful: total } = this.record;
    const [heading, rows] = this.doubts.children;
    const part = total > doubts.length ? `: the first ${doubts.length}` : "";
    heading.textContent = count(total, "doubtful piece") + part;
    this.doubts.hidden = !total;
    this.#showPieces(rows, doubts);
  }

  #showPieces(list, pieces) {
    pieces.forEach((piece, index) => {
      const [old, state] = [list.children[index], JSON.stringify(piece)];
      if (old?.state === state) return;
      const row = Object.assign(this.#pieceRow(piece), { state });
      if (old) old.replaceWith(row);
      else list.append(row);
    });
    while (list.children.length > pieces.length) list.lastChild.remove();
  }

  #chapterRow(number) {
    const [summary, body] = [h("summary"), h("ol", { class: "rows pieces" })];
    const details = h("details", {}, summary, body);
    let [chapter, seen] = [null, ""];
    const load = () =>
      reporting(this.error, async () => {
        if (!details.open) return;
        if (!chapter.pieces)
          return fill(
            body,
            h("li", { class: "prose" }, chapter.opening.replace(/[^.!?”"]$/, "$&…")),
          );
        const { pieces } = await get(`${this.path}/chapters/${number}`);
        this.#showPieces(body, pieces);
      });
    details.ontoggle = load;
    const show = (next, status) => {
      const now = JSON.stringify([(chapter = next), status]);
      if (now === seen) return;
      seen = now;
      const { title, pieces, pieces_made: made, pieces_doubtful: doubtful, start, end } = chapter;
      let state = end ? clock(end - start) : `${made} of ${pieces}`;
      if (!pieces) state = `about ${roughly(chapter.characters / PACE)}`;
      fill(
        summary,
        h("span", { class: "time" }, String(number)),
        h("span", { class: "grow", dir: "auto" }, title),
        doubtful && tag(`${doubtful} doubtful`, "warn"),
        h("span", { class: "time" }, state),
        icon("open"),
      );
      if (!this.error.textContent) load();
    };
    return { element: h("li", {}, details), show };
  }

  #pieceRow({ number, written, takes, fault, heard, start }) {
    const [path, error] = [`${this.path}/pieces/${number}`, errorLine()];
    const sound = (signal) => blob({ path: `${path}/content` }, signal);
    const play = playButton(
      `Play piece ${number}`,
      sound,
      ({ message }) => (error.textContent = message),
    );
    const redo = button("Redo", () => this.#send(post(`${path}/redo`), error), {
      icon: "again",
      class: "quiet redo",
      "aria-label": `Redo piece ${number}`,
      disabled: isOpen(this.record),
    });
    play.disabled = redo.hidden = !takes;
    const about = facts(
      `Piece ${number}`,
      start !== null && clock(start),
      takes > 1 && count(takes, "take"),
    );
    const words = h(
      "div",
      { class: "grow" },
      h("p", { class: "hint" }, about, " ", fault && tag(capital(fault), "warn")),
      h("p", { class: "prose", dir: "auto" }, written),
      fault && heard !== null && h("p", { class: "hint" }, `Heard: ${heard || "nothing"}`),
      error,
    );
    return h("li", { class: "piece" }, play, words, redo);
  }
}
