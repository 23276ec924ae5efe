// A book's chapters and their pieces. Each list is given the book's `Page`.

import { blob, get, json, post } from "../../lib/api.js";
import {
  ask,
  button,
  errorLine,
  fill,
  h,
  icon,
  mirror,
  noticeList,
  reporting,
  row,
  showError,
  tag,
} from "../../lib/dom.js";
import { isOpen } from "../../lib/jobs.js";
import { playButton } from "../../lib/player.js";
import { capital, clock, count, facts, roughly } from "../../lib/words.js";

const PACE = 16; // characters a second

export const guessLength = ({ characters }) => `about ${roughly(characters / PACE)}`;

export function chapterList(page) {
  const element = h("ol", { class: "card rows chapters" });
  const draw = mirror(element, (chapter) => chapterRow(page, chapter));
  const show = ({ chapters, status, redo }) =>
    draw(chapters.map((chapter, index) => ({ ...chapter, id: index + 1, status, redo })));
  return { element, show };
}

export function pieceList(page, kind) {
  const element = h("ol", { class: kind });
  const draw = mirror(element, (piece) => pieceRow(page, piece));
  const show = (pieces) => {
    const { redo } = page.record;
    const state = ({ number }) => ({
      id: number,
      isRejected: redo.includes(number),
      isBusy: isOpen(page.record),
    });
    draw(pieces.map((piece) => ({ ...piece, ...state(piece) })));
  };
  return { element, show };
}

/** Gives an element the `update` that `mirror` calls, which draws only an item that has changed. */
function updating(element, first, draw) {
  let shown;
  element.update = (item) => {
    const state = JSON.stringify(item);
    if (state !== shown) draw(item);
    shown = state;
  };
  element.update(first);
  return element;
}

function chapterRow(page, first) {
  const path = `${page.path}/chapters/${first.id}`;
  const [summary, opening, error] = [
    h("summary"),
    h("p", { class: "prose", dir: "auto" }),
    errorLine(),
  ];
  const pieces = pieceList(page, "rows pieces");
  const preview = (text, phonemes) => {
    const request = () => post(`${path}/dry-run`, { ...page.settings(), phonemes });
    const show = async () => showScript(await json(request()));
    return button(text, () => reporting(error, show), { class: "quiet" });
  };
  const previews = row(preview("What will be said", false), preview("With phonemes", true));
  const details = h(
    "details",
    {},
    summary,
    h("div", { class: "stack" }, opening, previews, error, pieces.element),
  );
  let [chapter, loads] = [first, 0];

  async function load() {
    if (!details.open) return;
    const own = ++loads;
    const loaded = chapter.pieces ? (await get(path)).pieces : [];
    if (own === loads) pieces.show(loaded);
  }

  details.ontoggle = () => reporting(error, load);
  return updating(h("li", {}, details), first, (next) => {
    const {
      id,
      title,
      pieces,
      pieces_made: made,
      pieces_doubtful: doubtful,
      start,
      end,
    } = (chapter = next);
    const state = end ? clock(end - start) : pieces ? `${made} of ${pieces}` : guessLength(chapter);
    fill(
      summary,
      h("span", { class: "time" }, String(id)),
      h("span", { class: "grow", dir: "auto" }, title),
      doubtful && tag(`${doubtful} doubtful`, "warn"),
      h("span", { class: "time" }, state),
      icon("open"),
    );
    opening.textContent = chapter.opening?.replace(/[^.!?”"]$/, "$&…");
    reporting(error, load);
  });
}

function showScript({ title, pieces, notices }) {
  const rows = pieces.map(({ text, phonemes }) =>
    h(
      "li",
      {},
      h("p", { class: "prose", dir: "auto" }, text),
      h("p", { class: "hint" }, phonemes && `/${phonemes}/`),
    ),
  );
  const about = h("p", { class: "hint grow" }, "With the settings in the form, a piece at a time.");
  return ask(
    title,
    row(about, h("button", {}, "Close")),
    noticeList(notices),
    h("ol", { class: "rows script" }, rows),
  );
}

function pieceRow(page, first) {
  const { number } = first;
  const [path, words, error] = [`${page.path}/pieces/${number}`, h("div"), errorLine()];
  const sound = (signal) => (error.replaceChildren(), blob({ path: `${path}/content` }, signal));
  const play = playButton(`Play piece ${number}`, sound, (cause) => showError(error, cause));
  const send = () => isOpen(page.record) || reporting(error, () => page.send(post(`${path}/redo`)));
  const redo = button("Redo", send, {
    icon: "again",
    class: "quiet redo",
    "aria-label": `Redo piece ${number}`,
  });
  const element = h(
    "li",
    { class: "piece" },
    play,
    h("div", { class: "grow" }, words, error),
    redo,
  );
  return updating(element, first, (piece) => {
    const { written, text, takes, fault, heard, start } = piece;
    [play.disabled, redo.hidden, redo.ariaDisabled] = [!takes, !piece.can_redo, piece.isBusy];
    const about = facts(
      `Piece ${number}`,
      start !== null && clock(start),
      takes > 1 && count(takes, "take"),
    );
    fill(
      words,
      h(
        "p",
        { class: "hint" },
        about,
        " ",
        fault && tag(capital(fault), "warn"),
        " ",
        piece.isRejected && tag("To be redone"),
      ),
      h("p", { class: "prose", dir: "auto" }, written),
      letters(text) !== letters(written) && h("p", { class: "hint" }, `Said as: ${text}`),
      fault && heard !== null && h("p", { class: "hint" }, `Heard: ${heard || "nothing"}`),
    );
  });
}

const letters = (text) => text.replace(/[\p{P}\s]/gu, "").toLowerCase();
