// The text of a take, with the word that is sounding marked.

import { h } from "./dom.js";

const EXCERPT = 400; // characters that are shown until there is a word to mark
const UNSPACED = /^[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Thai}，！？：；]{2}$/u;
const LINGER = 0.3; // seconds for which a word stays marked if no other follows

export class ReadAlong {
  #words;
  #spans = [];
  #current = null;

  /** `words` are `{word, start, end}`, and more may be added to the list later. */
  constructor(text, words = []) {
    this.#words = words;
    this.element = h("p", { class: "clamp prose", dir: "auto" }, text.slice(0, EXCERPT));
  }

  /** With no time, no word is marked. */
  mark(time) {
    if (time !== undefined) this.#draw();
    const index = this.#words.findLastIndex(({ start }) => start <= time);
    const span = time < this.#words[index]?.end + LINGER ? this.#spans[index] : null;
    if (span === this.#current) return;
    this.#current?.classList.remove("now");
    this.#current = span;
    if (!span) return;
    span.classList.add("now");
    // Only the text scrolls, so that the page stays where it was put.
    this.element.scrollTop = span.offsetTop - (this.element.clientHeight - span.offsetHeight) / 2;
  }

  /** A long take has many thousands of words, so they get elements only once it is played. */
  #draw() {
    for (const { word } of this.#words.slice(this.#spans.length)) {
      const last = this.#spans.at(-1)?.textContent;
      if (last === undefined) {
        this.element.replaceChildren();
        this.element.classList.replace("clamp", "read-along");
        this.element.tabIndex = 0;
      } else if (!UNSPACED.test(last.at(-1) + word[0])) this.element.append(" ");
      this.#spans.push(this.element.appendChild(h("span", {}, word)));
    }
  }
}
