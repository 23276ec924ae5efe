// The frame: navigation, the theme, and mounting each view the first time that it is opened.

import { getCatalog, untilAnswered } from "./lib/api.js";
import { showCode } from "./lib/code.js";
import { onReconnect } from "./lib/connection.js";
import { button, errorLine, h, icon, reporting } from "./lib/dom.js";
import { onRemembered, recall, remember } from "./lib/saved.js";
import { silence } from "./lib/sound.js";
import { book } from "./views/book.js";
import { compose } from "./views/compose.js";
import { models } from "./views/models.js";
import { speak } from "./views/speak.js";
import { talk } from "./views/talk.js";
import { transcribe } from "./views/transcribe.js";
import { voices } from "./views/voices.js";

const VIEWS = {
  speak: [speak, "Speak", "Type something, choose a voice, and hear it at once."],
  voices: [voices, "Voices", "Clone a voice from a recording, or make one up from a description."],
  book: [book, "Book", "Turn a book into an audiobook, with each piece checked against its text."],
  transcribe: [
    transcribe,
    "Transcribe",
    "Read along with a recording, correct it, and export subtitles.",
  ],
  compose: [compose, "Compose", "Describe a song, compare takes, and repaint the parts that miss."],
  talk: [talk, "Talk", "Have a conversation aloud. Speak over a reply to stop it."],
  models: [models, "Models", "What is on disk, what is loaded, and how fast it is running."],
};
const THEMES = ["auto", "light", "dark"];
const main = document.querySelector("main");
const mounted = new Map();

// Given the catalog, a view returns its `element`, the `request` that it would send, and if it
// needs them, `enter` and `leave`. It is entered again when a lost server comes back.
async function mount(name, section) {
  const [create, title, about] = VIEWS[name];
  const heading = h("h1", { tabIndex: -1 }, title);
  const header = h("header", {}, heading, h("p", { class: "muted" }, about));
  section.append(header);
  const error = section.appendChild(errorLine());
  const view = await reporting(error, async () => create(await untilAnswered(getCatalog)));
  if (!view) return {};
  heading.after(button("Code", () => showCode(view.request()), { icon: "code", class: "quiet" }));
  section.append(view.element);
  return view;
}

let current = null;

async function route(event) {
  const wanted = location.hash.slice(1);
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "speak";
  silence();
  mounted.get(current)?.view.then((view) => view.leave?.());
  current = name;
  if (!mounted.has(name)) {
    const section = main.appendChild(h("section", { class: "view", id: `view-${name}` }));
    mounted.set(name, { section, view: mount(name, section) });
  }
  for (const [other, { section }] of mounted) section.hidden = other !== name;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  document.title = `${VIEWS[name][1]} · tonearm`;
  if (event) mounted.get(name).section.querySelector("h1").focus();
  const view = await mounted.get(name).view;
  if (current === name) view.enter?.();
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme === "auto" ? "" : theme;
  const toggle = document.querySelector("#theme");
  toggle.replaceChildren(icon("theme"), `Theme: ${theme}`);
  const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  toggle.onclick = () => (remember("theme", next), setTheme(next));
}

for (const [name, [, title]] of Object.entries(VIEWS)) {
  document.querySelector("nav").append(h("a", { href: `#${name}` }, icon(name), title));
}
// A file that misses its drop zone would otherwise replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
// A double click or a held key is one press, even if another button has come under it.
function ignoreRepeat(event) {
  const isRepeat =
    event.type === "click" ? event.detail > 1 : event.repeat && event.key === "Enter";
  if (!isRepeat || !event.target.closest("button:not(#theme)")) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["click", "keydown"]) addEventListener(type, ignoreRepeat, { capture: true });
addEventListener("hashchange", route);
onReconnect(async () => (await mounted.get(current).view).enter?.());
onRemembered("theme", (theme) => setTheme(theme ?? "auto"));
setTheme(recall("theme") ?? "auto");
route();
