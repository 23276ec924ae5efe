import { blob, get, json, post } from "../lib/api.js";
import {
  button,
  confirmDelete,
  empty,
  errorLine,
  fill,
  h,
  iconButton,
  reporting,
  row,
  saveFile,
} from "../lib/dom.js";
import { dropZone } from "../lib/drop.js";
import {
  check,
  fault,
  field,
  Form,
  input,
  languageField,
  modelField,
  more,
  select,
  submit,
} from "../lib/form.js";
import { Jobs } from "../lib/jobs.js";
import { Player } from "../lib/player.js";
import { newId, recall, remember, Shelf } from "../lib/saved.js";
import { clock, count, facts, languageName, stemOf } from "../lib/words.js";

const FORMATS = ["srt", "vtt", "txt", "json"];
const SAME_FILE = ["name", "size", "lastModified"];
const UNSURE = 0.5; // A word with less confidence is underlined.
const [MAX_SECONDS, MAX_BYTES] = [600, 200e6]; // Past these, drawing a waveform takes gigabytes.
const HANDS_OFF = 4000; // milliseconds after a scroll, in which the page does not follow along

export async function transcribe(catalog) {
  // They are kept apart, so that a correction does not write the recording again.
  const [recordings, transcripts] = [new Shelf("recording"), new Shelf("transcript")];
  let file = (await recordings.get("draft"))?.file;
  let reader = null;
  const zone = dropZone({
    label: "Drop or choose audio or video",
    hint: "Any common format",
    params: "file",
    canRecord: true,
    onfile: choose,
  });
  const form = new Form(
    "transcribe",
    start,
    zone.element,
    languageField(catalog.languages.transcription, "Detect it"),
    modelField(catalog, "transcription"),
    more(
      field("Names and terms", input("prompt"), { hint: "Spelled as you want them written." }),
      check("translate", "Translate into English"),
    ),
    row(submit("Transcribe")),
  );
  const earlier = select("", []);
  const shelf = h("div", { class: "card" }, field("Your transcripts", earlier));
  const place = h("div", { class: "list" });
  const jobs = new Jobs("transcribe", finish, ({ id }) => recordings.remove(id));

  async function choose(chosen) {
    zone.show((file = chosen));
    await (file ? recordings.put({ id: "draft", file }) : recordings.remove("draft"));
  }

  function request() {
    const { translate, ...rest } = form.values();
    const body = {
      file: file ?? new File([], "audio.mp3"),
      ...rest,
      translate: translate || undefined,
    };
    return { ...post("/v1/transcripts", body), isJob: true, output: "transcript.json" };
  }

  function start() {
    return form.run("Uploading…", async (signal) => {
      if (!file) throw fault("file", "Record or choose a file first.");
      const [note, order] = [{ id: newId(), title: file.name }, request()];
      await recordings.put({ id: note.id, file });
      await jobs.start(order, note, signal).catch((error) => {
        recordings.remove(note.id);
        throw error;
      });
    });
  }

  async function finish(job, note) {
    const item = { ...note, transcript: await get(job.outputs[0].url) };
    await transcripts.put(item);
    // Opening it would throw away a correction that is being typed.
    await (place.querySelector(".editing") ? list(Number(earlier.value)) : open(item.id, item));
  }

  /** Returns the one that is chosen. */
  async function list(id) {
    const items = (await transcripts.all()).reverse();
    const item = items.find((item) => item.id === id) ?? items[0];
    fill(
      earlier,
      items.map(({ id, title }) => new Option(title, id)),
    ).value = item?.id;
    shelf.hidden = items.length < 2;
    return item;
  }

  async function open(id, fresh) {
    const listed = await list(id);
    const item = fresh ?? listed;
    const recording = item && (await recordings.get(item.id))?.file;
    remember("transcript", item?.id);
    reader?.player.destroy();
    reader =
      item &&
      new Reader(
        item,
        recording,
        () => transcripts.put(item),
        () => remove(item),
      );
    fill(place, reader?.element);
  }

  async function remove({ id, title }) {
    if (!(await confirmDelete(title, "Its recording and your corrections go with it."))) return;
    const own = (await recordings.get(id))?.file;
    if (own && SAME_FILE.every((fact) => own[fact] === file?.[fact])) await choose(undefined);
    await Promise.all([transcripts.remove(id), recordings.remove(id)]);
    await open();
  }

  earlier.onchange = () => open(Number(earlier.value));
  zone.show(file);
  await open(recall("transcript"));
  const nothing = empty("transcribe", "No transcript yet", "Click any word in one to hear it.");
  const side = h("div", { class: "stack" }, h("div", { class: "card" }, form.element), shelf);
  const results = h("section", { class: "stack" }, jobs.element, place, nothing);
  return { element: h("div", { class: "split narrow" }, side, results), request };
}

/** A transcript to read along with and correct. */
class Reader {
  #current = null;
  #scrolledAt = -Infinity;

  constructor({ title, transcript }, recording, onchange, onremove) {
    Object.assign(this, { transcript, onchange });
    const { segments, duration, language } = transcript;
    const isLarge = duration > MAX_SECONDS || recording?.size > MAX_BYTES;
    const shape = isLarge ? activity(transcript) : undefined;
    this.player = new Player(recording ?? new Blob(), { name: "the recording", shape });
    this.player.wave.on("timeupdate", (time) => this.#highlight(time));
    this.player.wave.on("interaction", () => (this.#scrolledAt = -Infinity));
    this.rows = segments.map((_, index) => this.#draw(h("li", { class: "segment" }), index));

    const error = errorLine();
    const exports = FORMATS.map((format) => {
      const save = async () => {
        const body = { transcript, response_format: format };
        saveFile(await blob(post("/v1/subtitles", body)), stemOf(title), format);
      };
      const options = { icon: "download", "aria-label": `Export ${format.toUpperCase()}` };
      return button(format.toUpperCase(), () => reporting(error, save), options);
    });
    const words = segments.reduce((sum, segment) => sum + segment.words.length, 0);
    const about = facts(
      language && languageName(language),
      clock(Math.round(duration)),
      words && count(words, "word"),
    );
    const heading = h(
      "div",
      { class: "grow" },
      h("h3", {}, title),
      h("p", { class: "hint" }, about),
    );
    const touched = () => (this.#scrolledAt = performance.now());
    this.element = h(
      "article",
      { class: "card stack reader" },
      h("header", {}, heading, iconButton("remove", "Delete the transcript", onremove)),
      h("div", { class: "row exports" }, exports),
      error,
      this.player.element,
      segments.length
        ? h("ol", {}, this.rows)
        : h("p", { class: "muted" }, "No speech was heard in it."),
    );
    for (const type of ["wheel", "touchmove"])
      this.element.addEventListener(type, touched, { passive: true });
  }

  #draw(element, index) {
    const { start, text, words } = this.transcript.segments[index];
    let place = 0;
    // Not every script has spaces, so those between words are taken from the text.
    const parts = words.map((word) => {
      const isJoined = text.startsWith(word.text, place);
      place += word.text.length + !isJoined;
      return [
        !isJoined && " ",
        h("span", { class: word.confidence < UNSURE ? "unsure" : undefined }, word.text),
      ];
    });
    const line = h("p", { class: "prose", dir: "auto" }, words.length ? parts : text);
    line.onclick = ({ target }) => {
      if (getSelection().isCollapsed)
        this.#jump(words[[...line.children].indexOf(target)]?.start ?? start);
    };
    const label = { class: "quiet time", "aria-label": `Play from ${clock(start)}` };
    const edit = iconButton("edit", `Correct the text at ${clock(start)}`, () => this.#edit(index));
    return fill(
      element,
      button(clock(start), () => this.#jump(start), label),
      line,
      edit,
    );
  }

  #edit(index) {
    const [element, segments] = [this.rows[index], this.transcript.segments];
    const box = h("textarea", {
      value: segments[index].text,
      rows: 2,
      dir: "auto",
      "aria-label": "Corrected text",
    });
    const error = errorLine();
    const close = () => this.#draw(element, index).lastChild.focus();
    const save = () =>
      reporting(error, async () => {
        const transcript = { segments: [{ ...segments[index], text: box.value }] };
        const reply = await json(post("/v1/subtitles", { transcript, response_format: "json" }));
        [segments[index]] = reply.segments;
        await this.onchange();
        close();
      });
    box.onkeydown = (event) => {
      const action = !event.isComposing && { Enter: save, Escape: close }[event.key];
      if (action) (event.preventDefault(), action());
    };
    const buttons = row(button("Save", save, { class: "primary" }), button("Cancel", close));
    fill(element, element.firstChild, h("div", { class: "stack editing" }, box, error, buttons));
    box.focus();
  }

  #jump(time) {
    this.player.wave.setTime(time + 0.005); // A seek can land just short, in the word before.
    this.player.wave.play().catch(() => {}); // The player says if it cannot.
  }

  #highlight(time) {
    const index = lastBefore(this.transcript.segments, time);
    const line = this.rows?.[index]?.querySelector(".prose");
    const word = line?.children[lastBefore(this.transcript.segments[index].words, time)] ?? line;
    if (word === this.#current) return;
    this.#current?.classList.remove("now");
    (this.#current = word)?.classList.add("now");
    const isFree = performance.now() - this.#scrolledAt > HANDS_OFF;
    if (isFree && !document.activeElement.matches("input, textarea"))
      word?.scrollIntoView({ block: "nearest" });
  }
}

/** The place of the last of these that has started by then, or of the first. */
function lastBefore(items, time) {
  let [low, high] = [0, items.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (items[middle].start <= time) low = middle;
    else high = middle;
  }
  return low;
}

/** In place of a waveform: how much is said in each stretch. */
function activity({ segments, duration }, bars = 300) {
  const peaks = new Float32Array(bars);
  for (const { start, text } of segments.flatMap((s) => (s.words.length ? s.words : [s]))) {
    peaks[Math.floor((bars * start) / duration)] += text.length;
  }
  const most = Math.max(...peaks, 1);
  return { peaks: [peaks.map((peak) => peak / most)], duration };
}
