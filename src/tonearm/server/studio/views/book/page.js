// One book. Only what has changed is drawn again, so that focus and playback are left alone.

import {
  call,
  download,
  failure,
  get,
  isGone,
  json,
  post,
  sleep,
  untilAnswered,
} from "../../lib/api.js";
import {
  button,
  confirmDelete,
  errorLine,
  fill,
  h,
  iconButton,
  mirror,
  noticeList,
  reporting,
  showError,
  showNotices,
  tag,
} from "../../lib/dom.js";
import { isOpen, POLL_SECONDS, progressOf } from "../../lib/jobs.js";
import { announce } from "../../lib/tabs.js";
import { deleteOnServer } from "../../lib/undo.js";
import { count, facts, roughly, size } from "../../lib/words.js";
import { chapterList, guessLength, pieceList } from "./chapters.js";
import { leftOut } from "./left_out.js";

export const [PATH, TOPIC] = ["/v1/books", "books"];
export const pathOf = (id) => `${PATH}/${id}`;
const STATES = {
  new: ["Not started"],
  queued: ["Waiting", "busy"],
  in_progress: ["Narrating", "busy"],
  stopped: ["Stopped"],
  failed: ["Failed", "bad"],
  completed: ["Finished", "good"],
};
const INTERRUPTED =
  "The server stopped before the book was finished. Resume makes only what is missing.";

export class Page {
  #isFollowing = false;

  /** `settings` gives the form's, and `onrecord` is given each record that is shown. */
  constructor(record, { settings, onrecord }) {
    Object.assign(this, { record, path: pathOf(record.id), settings, onrecord });
    [this.error, this.cause, this.notices] = [errorLine(), errorLine(), noticeList()];
    this.title = h("h2", { class: "title", dir: "auto", tabIndex: -1 }, record.title);
    this.state = h("div");
    this.about = h("p", { class: "muted" });
    this.line = h("p", { class: "hint" });
    this.bar = h("progress", { "aria-label": "Narration" });
    const press = (action) => () =>
      reporting(this.error, () => this.send(post(`${this.path}/${action}`)));
    this.stop = button("Stop", press("cancel"), { icon: "stop" });
    this.unused = h(
      "div",
      { class: "row" },
      h("p", { class: "hint grow" }),
      button("Clear them", () => reporting(this.error, () => this.#prune()), { class: "quiet" }),
    );
    const bin = iconButton("remove", "Delete the book", () =>
      reporting(this.error, () => this.#delete()),
    );
    const header = h(
      "header",
      {},
      h("div", { class: "grow" }, this.title, this.about),
      this.state,
      bin,
    );
    const files = h("ul", { class: "stack editions" });
    this.showFiles = mirror(files, (file) => this.#fileRow(file));
    [this.doubts, this.chapters, this.leftOut] = [
      pieceList(this, "card rows"),
      chapterList(this),
      leftOut(this.path),
    ];
    this.doubtful = h(
      "section",
      { class: "stack doubts" },
      h("h2", { tabIndex: -1 }),
      this.doubts.element,
    );
    this.element = h(
      "div",
      { class: "stack" },
      h(
        "article",
        { class: "card stack" },
        header,
        this.bar,
        this.line,
        this.cause,
        this.error,
        this.notices,
        this.stop,
        files,
        this.unused,
      ),
      this.doubtful,
      h("h2", {}, "Chapters"),
      this.chapters.element,
      this.leftOut.element,
    );
  }

  /** Sends a request that changes the book, whose reply is its new record. */
  async send(request, signal) {
    this.follow(await json(request, signal));
    this.error.replaceChildren();
    announce(TOPIC);
  }

  async refresh() {
    const known = this.record; // A click's reply may overtake this one.
    const record = await get(this.path);
    if (this.element.isConnected && known === this.record) this.follow(record);
  }

  async follow(record) {
    this.#show(record);
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    try {
      await sleep(POLL_SECONDS);
      while (isOpen(this.record) && this.element.isConnected) {
        await untilAnswered(() => this.refresh());
        await sleep(POLL_SECONDS);
      }
    } catch (error) {
      if (isGone(error)) announce(TOPIC);
      else showError(this.error, error);
    }
    this.#isFollowing = false;
  }

  async #delete() {
    const { title } = this.record;
    if (!(await confirmDelete(title, "Its audio is removed from the server too."))) return;
    if (isOpen(this.record)) await call(post(`${this.path}/cancel`));
    await deleteOnServer(`Deleted “${title}”.`, this.path, TOPIC);
  }

  async #prune() {
    const text = "No download uses them. Narrating with their settings would make them again.";
    if (await confirmDelete("the unused pieces", text)) await this.send(post(`${this.path}/prune`));
  }

  #show(record) {
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    const wasOnDoubt = this.doubtful.contains(focused || null);
    const { status, duration, files, unused } = (this.record = record);
    const length = duration ? roughly(duration) : guessLength(record);
    this.about.textContent = facts(record.author, count(record.chapters.length, "chapter"), length);
    fill(this.state, tag(...STATES[status]));
    this.#showCause();
    showNotices(this.notices, record.notices);
    this.stop.hidden = this.bar.hidden = !isOpen(record);
    this.#showProgress();
    const isCurrent = (index) => status === "completed" && !index;
    this.showFiles(
      files.map((file, index) => ({ ...file, id: file.format, isCurrent: isCurrent(index) })),
    );
    this.unused.hidden = !unused?.size;
    this.unused.firstChild.textContent =
      unused && `Pieces that no download uses take ${size(unused.size)}.`;
    this.#showDoubts();
    this.chapters.show(record);
    this.leftOut.show(record.left_out);
    if (focused && !focused.checkVisibility()) {
      (wasOnDoubt && !this.doubtful.hidden ? this.doubtful.firstChild : this.title).focus();
    }
    this.onrecord(record);
  }

  #showCause() {
    const { error, stopped_by: stopper } = this.record;
    const text = error ? failure(error).message : stopper === "server" ? INTERRUPTED : "";
    if (this.cause.textContent !== text) this.cause.textContent = text; // Each change is read out.
  }

  async #showProgress() {
    const { record } = this;
    const { status, pieces, pieces_made: made, seconds_left: left, redo } = record;
    const done = pieces && `${made.toLocaleString("en")} of ${count(pieces, "piece")}`;
    if (isOpen(record)) {
      const stage = await progressOf(record, this.bar);
      const remaining = left && `about ${roughly(left)} left`;
      if (record === this.record) this.line.textContent = facts(stage, done, remaining);
      return;
    }
    const isClean =
      status === "completed" && record.settings.check !== false && !record.doubts.length;
    const toRedo = redo.length && `${count(redo.length, "piece")} still to redo`;
    this.line.textContent = done
      ? facts(`${done} made`, toRedo, isClean && "none is doubtful")
      : "";
  }

  #showDoubts() {
    const { doubts, pieces_doubtful: total } = this.record;
    const part = total > doubts.length ? `: the first ${doubts.length}` : "";
    this.doubtful.firstChild.textContent = count(total, "doubtful piece") + part;
    this.doubtful.hidden = !total;
    this.doubts.show(doubts);
  }

  #fileRow(first) {
    const { format } = first;
    const path = `${this.path}/content?format=${format}`;
    const save = () => reporting(this.error, () => download(path, this.record.title, format));
    const [action, label] = [
      button("", save, { icon: "download" }),
      h("p", { class: "hint grow", dir: "auto" }),
    ];
    const caption = action.appendChild(new Text());
    const update = (file) => {
      caption.data = file.isCurrent ? "Download" : `Download the earlier ${format.toUpperCase()}`;
      action.classList.toggle("primary", file.isCurrent);
      label.textContent = describe(file);
    };
    update(first);
    return Object.assign(h("li", { class: "row" }, action, label), { update });
  }
}

function describe({ format, settings, duration, bytes }) {
  const { voice, model, style, speed } = settings ?? {};
  const reader = settings ? (voice ? `Voice: ${voice}` : "Default voice") : "Voice not known";
  const length = duration && roughly(duration);
  return facts(
    format.toUpperCase(),
    reader,
    model,
    style,
    speed && `${speed}×`,
    length,
    size(bytes),
  );
}
