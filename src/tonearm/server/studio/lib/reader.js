// A transcript to read along with, correct and export.

import { blob, json, post } from "./api.js";
import {
  button,
  errorLine,
  fill,
  h,
  iconButton,
  noticeList,
  reporting,
  row,
  saveFile,
  showNotices,
  tag,
} from "./dom.js";
import { Player } from "./player.js";
import { recall, remember, Shelf } from "./saved.js";
import { clock, count, facts, languageName, stemOf } from "./words.js";

const FORMATS = ["srt", "vtt", "txt", "json"];
const PLAYABLE = /\.(wav|mp3|flac|ogg|opus|m4a)$/i; // A video may play with no sound, or late.
const TRACK_FIELD = "under More settings, and transcribe it again";
const UNSURE = 0.5; // A word with less confidence is underlined.
const [MAX_SECONDS, MAX_BYTES] = [600, 200e6]; // Past these, drawing a waveform takes gigabytes.
const HANDS_OFF = 4000; // milliseconds after a scroll, in which the page does not follow along
const SEEK_MARGIN = 0.005; // seconds; a seek can land just short, in the word before

// They are kept apart, so that a correction does not write the recording again.
export const [recordings, transcripts] = [new Shelf("recording"), new Shelf("transcript")];

export class Reader {
  #item;
  #rows;
  #player = null;
  #current = null;
  #scrolledAt = -Infinity;
  #about = h("p", { class: "hint" });
  #sound = h("div", { class: "sound" });
  #soundError = errorLine();
  #open = new AbortController();

  constructor(item, onremove) {
    [this.id, this.#item] = [item.id, item];
    this.#rows = this.#segments.map(() => h("li", { class: "segment" }));
    this.#rows.forEach((_, index) => this.#draw(index));
    for (const index of Object.keys(this.#drafts)) this.#edit(Number(index), false);

    const error = errorLine();
    const exports = FORMATS.map((format) => {
      const options = { icon: "download", "aria-label": `Export ${format.toUpperCase()}` };
      return button(
        format.toUpperCase(),
        () => reporting(error, () => this.#export(format)),
        options,
      );
    });
    const heading = h("div", { class: "grow" }, h("h3", {}, item.title), this.#about);
    this.element = h(
      "article",
      { class: "card stack reader" },
      h("header", {}, heading, iconButton("remove", "Delete the transcript", onremove)),
      noticeList(item.notices?.map((text) => text.replace("(--track)", TRACK_FIELD))),
      h("div", { class: "row exports" }, exports),
      error,
      this.#soundError,
      this.#sound,
      this.#rows.length
        ? h("ol", {}, this.#rows)
        : h("p", { class: "muted" }, "No speech was heard in it."),
    );
    const touched = () => (this.#scrolledAt = performance.now());
    for (const type of ["wheel", "touchmove"]) {
      this.element.addEventListener(type, touched, { passive: true });
    }
    this.update(item);
    this.#loadSound();
  }

  get isEditing() {
    return Boolean(this.element.querySelector(".editing"));
  }

  /** Draws the lines that have changed. One that is being corrected is only told of it. */
  update(item) {
    const old = this.#segments;
    this.#item = item;
    this.#segments.forEach(({ text }, index) => {
      if (text === old[index].text) return;
      const notices = this.#rows[index].querySelector(".notices");
      if (notices) showNotices(notices, [`This line has since been saved as “${text}”`]);
      else this.#draw(index);
    });
    const { duration, language } = item.transcript;
    const words = this.#segments.reduce((sum, segment) => sum + segment.words.length, 0);
    this.#about.textContent = facts(
      language && languageName(language),
      clock(Math.round(duration)),
      words && count(words, "word"),
    );
  }

  destroy() {
    this.#open.abort();
    this.#player?.destroy();
  }

  get #segments() {
    return this.#item.transcript.segments;
  }

  /** By line, the corrections that are typed but not saved. */
  get #drafts() {
    return recall(`corrections.${this.id}`) ?? {};
  }

  #setDraft(index, text) {
    const entries = Object.entries({ ...this.#drafts, [index]: text });
    const kept = entries.filter(([, text]) => text !== null);
    remember(`corrections.${this.id}`, kept.length ? Object.fromEntries(kept) : null);
  }

  /** A correction that is on the screen belongs in the file, saved yet or not. */
  async #export(format) {
    for (const [index, row] of this.#rows.entries()) {
      if (row.querySelector(".editing")) await this.#save(index);
    }
    const body = { transcript: this.#item.transcript, response_format: format };
    saveFile(await blob(post("/v1/subtitles", body)), stemOf(this.#item.title), format);
  }

  async #loadSound() {
    const { file, sound } = (await recordings.get(this.id)) ?? {};
    const convert = () => reporting(this.#soundError, () => this.#convert(file));
    if (sound || !file) return this.#play(sound ?? new Blob());
    if (!PLAYABLE.test(file.name) || this.#item.track || this.#item.notices?.length)
      return convert();
    this.#play(file)?.wave.once("error", convert);
  }

  /** The server's copy has the track that was transcribed, on the transcript's clock. */
  async #convert(file) {
    fill(this.#sound, h("p", { class: "status", role: "status" }, "Preparing its sound…"));
    try {
      const request = post("/v1/audio/conversions", { file, track: this.#item.track });
      const sound = await blob(request, this.#open.signal);
      await recordings.update(this.id, () => ({ sound }));
      this.#play(sound);
    } catch (error) {
      this.#play(file);
      throw error;
    }
  }

  #play(sound) {
    if (this.#open.signal.aborted) return null;
    const { transcript } = this.#item;
    const isLarge = transcript.duration > MAX_SECONDS || sound.size > MAX_BYTES;
    const shape = isLarge ? activity(transcript) : undefined;
    this.#player?.destroy();
    const player = (this.#player = new Player(sound, { name: "the recording", shape }));
    player.wave.on("timeupdate", (time) => player.isBroken || this.#highlight(time));
    player.wave.on("interaction", () => (this.#scrolledAt = -Infinity));
    fill(this.#sound, player.element);
    return player;
  }

  #draw(index) {
    const { start, text, words, track } = this.#segments[index];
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
        this.#jump(words[[...line.children].indexOf(target)]?.start ?? start, index);
    };
    const label = { class: "quiet time", "aria-label": `Play from ${clock(start)}` };
    const edit = iconButton("edit", `Correct the text at ${clock(start)}`, () => this.#edit(index));
    return fill(
      this.#rows[index],
      button(clock(start), () => this.#jump(start, index), label),
      line,
      track && tag(`Track ${track}`),
      edit,
    );
  }

  #edit(index, takesFocus = true) {
    const element = this.#rows[index];
    const box = h("textarea", {
      value: this.#drafts[index] ?? this.#segments[index].text,
      rows: 2,
      dir: "auto",
      "aria-label": "Corrected text",
      oninput: () => this.#setDraft(index, box.value),
    });
    const error = errorLine();
    const save = button("Save", () => reporting(error, () => this.#save(index)), {
      class: "primary",
    });
    const cancel = button("Cancel", () => this.#close(index));
    box.onkeydown = (event) => {
      const pressed = !event.isComposing && { Enter: save, Escape: cancel }[event.key];
      if (pressed) (event.preventDefault(), pressed.click());
    };
    const editor = h(
      "div",
      { class: "stack editing" },
      box,
      noticeList(),
      error,
      row(save, cancel),
    );
    fill(element, element.firstChild, editor);
    if (takesFocus) box.focus();
  }

  async #save(index) {
    const box = this.#rows[index].querySelector("textarea");
    const [text, old] = [box.value, this.#segments[index]];
    // A line that was cleared lends its old words' times to whatever is typed there next.
    const words = old.words.length ? old.words : (this.#item.cleared?.[index] ?? []);
    const transcript = { segments: [{ ...old, words, text }] };
    const reply = await json(post("/v1/subtitles", { transcript, response_format: "json" }));
    const [segment] = reply.segments;
    await transcripts.update(this.id, ({ transcript, cleared }) => ({
      transcript: { ...transcript, segments: transcript.segments.with(index, segment) },
      cleared: { ...cleared, [index]: segment.text ? undefined : words },
    }));
    if (box.value === text) this.#close(index); // Otherwise more has been typed meanwhile.
  }

  #close(index) {
    const hadFocus = this.#rows[index].contains(document.activeElement);
    this.#setDraft(index, null);
    this.#draw(index);
    if (hadFocus) this.#rows[index].lastChild.focus();
  }

  /** The word is marked even if there is no sound to play. */
  #jump(start, index) {
    const time = start + SEEK_MARGIN;
    if (this.#player?.isBroken === false) {
      this.#player.wave.setTime(time);
      this.#player.wave.play().catch(() => {}); // The player says if it cannot.
    }
    this.#highlight(time, index);
  }

  #highlight(time, index = lastBefore(this.#segments, time)) {
    const line = this.#rows[index]?.querySelector(".prose");
    const word = line?.children[lastBefore(this.#segments[index].words, time)] ?? line;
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
