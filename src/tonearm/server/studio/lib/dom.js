// Building elements. A string always becomes a text node, so nobody's words are read as markup.

const MAX_NAME_BYTES = 200; // Most file systems allow 255.
const ICONS = {
  speak: "M4 10v4M8 6v12M12 3v18M16 8v8M20 11v2",
  voices: "M12 12a4 4 0 1 0 0-8 4 4 0 0 0 0 8zM4.5 20.5c1-6.5 14-6.5 15 0",
  book: "M12 6.5C10 5 7 4.5 3 4.5v14c4 0 7 .5 9 2 2-1.5 5-2 9-2v-14c-4 0-7 .5-9 2v14",
  transcribe: "M4 5h16v14H4zM8 11h3M14 11h2M8 15h1M12 15h4",
  compose: "M9 18V6l11-2v12M9 18a3 3 0 1 1-6 0 3 3 0 0 1 6 0zM20 16a3 3 0 1 1-6 0 3 3 0 0 1 6 0z",
  talk: "M4 4.5h16v12h-8l-5 4v-4H4z",
  models: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  theme: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16v16M12 9h7M12 15h7M12 12h8",
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  play: "M8 5.5v13l11-6.5z",
  pause: "M7 6h3v12H7zM14 6h3v12h-3z",
  stop: "M7 7h10v10H7z",
  microphone: "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
  remove: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  edit: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19z",
  close: "M6 6l12 12M18 6L6 18",
  open: "M9 6l6 6-6 6",
  again: "M19.5 13a7.5 7.5 0 1 1-2.5-6.6L20 9M20 4v5h-5",
};

/** Names with a hyphen, and `class` and `role`, are attributes. Others are properties. */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (/-|^class$|^role$/.test(name)) element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, ...children);
}

/** Replaces the children. Lists are flattened, and whatever is false or blank is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Keeps a list's children in step with items that have ids. A card is made once and never moved,
 * so its focus and playback last. It may have `update(item)` and `destroy()`.
 */
export function mirror(list, makeCard) {
  const cards = new Map();
  return (items) => {
    const ids = new Set(items.map(({ id }) => id));
    for (const [id, card] of cards) {
      if (!ids.has(id)) (cards.delete(id), card.destroy?.(), card.remove());
    }
    let next = null;
    for (const item of items.toReversed()) {
      if (cards.has(item.id)) cards.get(item.id).update?.(item);
      else cards.set(item.id, list.insertBefore(makeCard(item), next));
      next = cards.get(item.id);
    }
  };
}

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  path.setAttribute("d", ICONS[name]);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon ${name}-icon`);
  svg.ariaHidden = "true";
  svg.append(path);
  return svg;
}

/** While an `action` that returns a promise is under way, presses are ignored. */
export function button(text, action, { icon: name, ...properties } = {}) {
  let isBusy = false;
  const onclick = async (event) => {
    if (isBusy) return;
    isBusy = true;
    try {
      await action?.(event);
    } finally {
      isBusy = false;
    }
  };
  return h("button", { type: "button", onclick, ...properties }, name && icon(name), text);
}

export function iconButton(name, label, onclick, kind = "quiet") {
  return relabel(button("", onclick, { class: `round ${kind}` }), name, label);
}

export function relabel(iconOnly, name, label) {
  iconOnly.ariaLabel = iconOnly.title = label;
  return fill(iconOnly, icon(name));
}

export const row = (...children) => h("div", { class: "row" }, children);
export const tag = (text, kind = "") => h("span", { class: `tag ${kind}` }, text);
export const errorLine = () => h("p", { class: "error", role: "alert" });

/** What the server said about an input: a guess that it made, or a part that it left out. */
export function showNotices(list, notices = []) {
  const isShown = notices.join("") === list.textContent;
  if (isShown) return list;
  return fill(
    list,
    notices.map((text) => h("li", { dir: "auto" }, text)),
  );
}

export const noticeList = (notices) =>
  showNotices(h("ul", { class: "notices", "aria-live": "polite" }), notices);

/** An error about the connection has a button to `retry`, and is marked for `withdrawOffline`. */
export function showError(line, error, retry) {
  if (error.name === "AbortError") return;
  const again = retry && error.isPassing && button("Try again", retry);
  fill(line, h("span", { class: error.isOffline ? "offline" : undefined }, error.message), again);
}

/** Those errors are no longer true. Only an offer to try again stays. */
export function withdrawOffline() {
  for (const words of document.querySelectorAll(".offline")) {
    if (words.nextSibling) fill(words, "The server is back.").className = "mended";
    else words.remove();
  }
}

export function empty(name, title, advice) {
  return h("div", { class: "empty" }, icon(name), h("strong", {}, title), h("p", {}, advice));
}

/** Runs an action, and shows its failure on this line. */
export async function reporting(line, action) {
  line.textContent = "";
  try {
    return await action();
  } catch (error) {
    showError(line, error, () => reporting(line, action));
  }
}

/** Opens a dialog, and resolves with the `value` of the button that closed it. */
export function ask(title, ...children) {
  const close = (event) => (event.preventDefault(), dialog.close(event.submitter?.value));
  const form = h("form", { class: "stack", onsubmit: close }, h("h2", {}, title), children);
  const dialog = h("dialog", { "aria-label": title }, form);
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => (dialog.remove(), resolve(dialog.returnValue));
  });
}

/** Whether the second button is chosen. The first, which changes nothing, has the focus. */
export async function confirm(title, text, [no, yes], kind = "primary") {
  const buttons = row(h("button", {}, no), h("button", { value: "yes", class: kind }, yes));
  return (await ask(title, h("p", {}, text), buttons)) === "yes";
}

export const confirmDelete = (name, consequence) =>
  confirm(`Delete “${name}”?`, consequence, ["Keep it", "Delete"], "danger");

/** Saves a blob, or what a path of the server holds. Of its title, only what a file system
 * would refuse is changed.
 */
export function saveFile(source, title, extension) {
  const href = source instanceof Blob ? URL.createObjectURL(source) : source;
  const letters = [...title.replace(/[\s\p{Cc}<>:"/\\|?*]+/gu, " ").slice(0, MAX_NAME_BYTES)];
  while (new Blob(letters).size > MAX_NAME_BYTES) letters.pop();
  const stem = letters.join("").replace(/^[. ]+|[. ]+$/g, "") || "tonearm";
  h("a", { href, download: extension ? `${stem}.${extension}` : stem }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
