// The text of a book that is not read out: a count for each reason, which opens into its list.

import { get } from "../../lib/api.js";
import { button, errorLine, h, icon, mirror, reporting } from "../../lib/dom.js";
import { capital, facts } from "../../lib/words.js";

const AT_ONCE = 200; // texts

export function leftOut(bookPath) {
  const list = h("ol", { class: "card rows reasons" });
  const element = h("section", { class: "stack" }, h("h2", {}, "Not read out"), list);
  const draw = mirror(list, (item) => reasonRow(`${bookPath}/left-out`, item));
  const show = (counts) => {
    draw(Object.entries(counts).map(([id, total]) => ({ id, total })));
    element.hidden = !list.children.length;
  };
  return { element, show };
}

function reasonRow(path, { id: reason, total }) {
  const [texts, error] = [h("ol", { class: "rows" }), errorLine()];
  const load = async () => {
    const query = new URLSearchParams({ reason, offset: texts.children.length, limit: AT_ONCE });
    const { data, has_more: hasMore } = await get(`${path}?${query}`);
    const rows = data.map(textRow);
    texts.append(...rows);
    if (document.activeElement === more) rows[0]?.focus();
    more.hidden = !hasMore;
  };
  const more = button("Show more", () => reporting(error, load), { class: "quiet" });
  const summary = h(
    "summary",
    {},
    h("span", { class: "grow" }, capital(reason)),
    h("span", { class: "time" }, total.toLocaleString("en")),
    icon("open"),
  );
  const ontoggle = () => details.open && !texts.children.length && more.click();
  const details = h("details", { ontoggle }, summary, texts, error, more);
  return h("li", {}, details);
}

function textRow({ text, chapter, after }) {
  const place = facts(`Chapter ${chapter}`, after && `after “${after}”`);
  return h(
    "li",
    { tabIndex: -1 },
    h("p", { class: "hint", dir: "auto" }, place),
    h("p", { class: "prose", dir: "auto" }, text),
  );
}
