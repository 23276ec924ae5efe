// Following the server's jobs, in every tab and across a reload, each with a card that shows how
// far it is. A job's record keeps its request, so that it can be tried again.

import {
  call,
  failure,
  get,
  isGone,
  json,
  post,
  sleep,
  untilAnswered,
  whatIsLoading,
} from "./api.js";
import {
  button,
  errorLine,
  fill,
  h,
  mirror,
  noticeList,
  reporting,
  row,
  showNotices,
} from "./dom.js";
import { factsOf } from "./drop.js";
import { reworded } from "./form.js";
import { exchange, recall, remember, Shelf } from "./saved.js";
import { removeItems } from "./undo.js";
import { capital } from "./words.js";

export const POLL_SECONDS = 0.5;
export const isOpen = (job) => ["queued", "in_progress"].includes(job.status);
const FORGOTTEN =
  "The server no longer has this work. It has restarted, or the work ended over an hour ago.";

/** An open job's stage, in words. Its share done goes on the bar. */
export async function progressOf(job, bar) {
  if (job.stage && job.stage !== "loading") {
    bar.value = job.progress;
    return `${capital(job.stage)}: ${Math.floor(100 * job.progress)}%`;
  }
  bar.removeAttribute("value");
  return job.status === "queued" ? "Waiting for its turn…" : (await whatIsLoading()) || "Starting…";
}

const identity = (request) =>
  JSON.stringify(request, (_, value) => (value instanceof File ? factsOf(value) : value));

export class Jobs {
  element = h("div", { class: "stack jobs" });

  /** `collect` gets a completed job and its record, `{id, request, note}`, whose id is its path.
   * It returns what to keep, as `[shelf, item]` pairs. Only one tab's are stored.
   */
  constructor(name, collect) {
    Object.assign(this, { shelf: new Shelf(`job.${name}`), collect });
    this.#open(`jobs.${name}`);
  }

  /** The note has a `title` for the card, and may have its form's `labels` for errors.
   * Work that is already under way is pointed out, and not started again.
   */
  async start(request, note, signal) {
    const isSame = (record) => !record.failure && identity(record.request) === identity(request);
    const twin = (await this.shelf.all()).find(isSame);
    if (twin) return this.#pointOut(twin);
    const id = `${request.path}/${(await json(request, signal)).id}`;
    const isEarlierTry = (record) => record.failure && record.note.title === note.title;
    for (const record of await this.shelf.all())
      if (isEarlierTry(record)) this.shelf.remove(record.id);
    const { isStored } = await this.shelf.put({ id, request, note });
    if (!isStored) await this.shelf.put({ id, note }); // There may be room for all but its upload.
    this.element.scrollIntoView({ block: "nearest" });
  }

  #pointOut({ id }) {
    const card = [...this.element.children].find((card) => card.dataset.path === id);
    if (card) card.querySelector(".repeat").textContent = "This is already under way.";
    card?.scrollIntoView({ block: "nearest" });
  }

  /** Release 0.1.0 listed its jobs in localStorage, without their requests. */
  async #open(oldName) {
    for (const [id, note] of Object.entries(recall(oldName) ?? {}))
      await this.shelf.put({ id, note });
    remember(oldName, null);
    this.shelf.follow(mirror(this.element, (record) => this.#card(record)));
  }

  #card(record) {
    const { id, request, note } = record;
    const [line, error, notices] = [
      h("p", { class: "hint" }, "Starting…"),
      errorLine(),
      noticeList(),
    ];
    const repeat = h("p", { class: "hint repeat", role: "status" });
    const bar = h("progress", { "aria-label": note.title });
    const title = h("h3", { class: "clamp" }, note.title);
    const cancel = button("Cancel", () => reporting(error, () => call(post(`${id}/cancel`))));
    const card = h(
      "article",
      { class: "card stack job", "data-path": id },
      h("header", {}, title, cancel),
      bar,
      line,
      repeat,
      notices,
      error,
    );
    const following = new AbortController();

    const retry = async () => {
      await this.start(request, note);
      await this.shelf.remove(id);
    };
    card.update = ({ failure }) => {
      if (!failure || following.signal.aborted) return;
      following.abort();
      const buttons = row(
        request && button("Try again", () => reporting(error, retry)),
        button("Dismiss", () => removeItems(`Dismissed “${note.title}”.`, [this.shelf, id]), {
          class: "quiet",
        }),
      );
      const cause = Object.assign(errorLine(), { textContent: failure });
      fill(card, title, notices, cause, fill(error), buttons).classList.add("failed");
    };
    card.destroy = () => following.abort();
    card.update(record);

    const show = async (job) => {
      showNotices(notices, job.notices);
      line.textContent = await progressOf(job, bar);
    };
    this.#follow(record, show, following.signal).catch((cause) => {
      const failure = isGone(cause) ? FORGOTTEN : reworded(cause.message, note.labels);
      if (!following.signal.aborted) this.shelf.update(id, () => ({ failure }));
    });
    return card;
  }

  async #follow(record, show, signal) {
    let job;
    while (!signal.aborted && isOpen((job = await untilAnswered(() => get(record.id))))) {
      await show(job);
      await sleep(POLL_SECONDS);
    }
    if (signal.aborted) return;
    if (job.error) throw failure(job.error);
    const isMade = job.status === "completed";
    const kept = isMade ? await untilAnswered(() => this.collect(job, record)) : [];
    const places = [[this.shelf, record.id], ...kept.map(([shelf, item]) => [shelf, item.id])];
    const items = [undefined, ...kept.map(([, item]) => item)];
    const { old, isStored } = await exchange(places, ([open]) => (open ? items : null));
    // The browser has the only copy that is wanted. Failing this, the server's own goes in an hour.
    if (old[0] && isStored) await call({ path: record.id, method: "DELETE" }).catch(() => {});
  }
}
