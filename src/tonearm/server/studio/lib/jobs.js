// Following the server's jobs, also across a reload, each with a card that shows how far it is.

import { call, failure, get, json, sleep, untilAnswered, whatIsLoading } from "./api.js";
import { button, errorLine, fill, h, reporting } from "./dom.js";
import { recall, remember } from "./saved.js";
import { capital } from "./words.js";

export const POLL_SECONDS = 0.5;
export const isOpen = (job) => ["queued", "in_progress"].includes(job.status);

/** An open job's stage, in words. Its share done goes on the bar. */
export async function progressOf(job, bar) {
  if (job.stage && job.stage !== "loading") {
    bar.value = job.progress;
    return `${capital(job.stage)}: ${Math.floor(100 * job.progress)}%`;
  }
  bar.removeAttribute("value");
  return job.status === "queued" ? "Waiting for its turn…" : (await whatIsLoading()) || "Starting…";
}

export class Jobs {
  element = h("div", { class: "stack jobs" });

  /** `ondone` gets a completed job and the note that it was started with, which has a `title`. */
  constructor(name, ondone, ondrop = () => {}) {
    Object.assign(this, { name: `jobs.${name}`, ondone, ondrop });
    for (const [path, note] of Object.entries(recall(this.name) ?? {})) this.#follow(path, note);
  }

  async start(request, note, signal) {
    const path = `${request.path}/${(await json(request, signal)).id}`;
    remember(this.name, { ...recall(this.name), [path]: note });
    this.#follow(path, note);
    this.element.scrollIntoView({ block: "nearest" });
  }

  async #follow(path, note) {
    const [line, error] = [h("p", { class: "hint" }, "Starting…"), errorLine()];
    const bar = h("progress", { "aria-label": note.title });
    const cancel = button("Cancel", () =>
      reporting(error, () => call({ path: `${path}/cancel`, method: "POST" })),
    );
    const title = h("h3", { class: "clamp" }, note.title);
    const card = h("article", { class: "card stack job" }, h("header", {}, title, cancel));
    card.append(bar, line, error);
    this.element.prepend(card);
    const forget = () => {
      remember(this.name, { ...recall(this.name), [path]: undefined });
      card.remove();
    };
    try {
      let job;
      while (isOpen((job = await untilAnswered(() => get(path))))) {
        line.textContent = await progressOf(job, bar);
        await sleep(POLL_SECONDS);
      }
      if (job.error) throw failure(job.error);
      if (job.status === "completed") await untilAnswered(() => this.ondone(job, note));
      else this.ondrop(note);
      forget();
    } catch ({ message }) {
      error.textContent = message;
      const dismiss = button("Dismiss", () => (forget(), this.ondrop(note)));
      fill(card, h("header", {}, title, dismiss), error).classList.add("failed");
    }
  }
}
