// Removing things, with a bar that offers to bring back the latest.

import { call, isGone, untilAnswered } from "./api.js";
import { button, fill, h, iconButton } from "./dom.js";
import { exchange, recall, remember } from "./saved.js";
import { announce } from "./tabs.js";

const [BROWSER_SECONDS, SERVER_SECONDS] = [120, 15]; // for which an offer stands
const SECOND_PRESS = 400; // milliseconds, in which the next card's bin may slide under a finger
const bar = document.querySelector("#undo");
const offers = [];
const doomed = new Map(); // By path, what deletes each thing that the server still has.
let removedAt = -Infinity;

function draw() {
  const offer = offers.at(-1);
  fill(
    bar,
    offer && [
      h("span", { class: "grow clamp", dir: "auto" }, offer.text),
      offer.undo && button("Undo", () => offer.close(offer.undo)),
      iconButton("close", "Dismiss", () => [...offers].map((each) => each.close(each.commit))),
    ],
  );
}

/** `commit` runs if the offer is not taken. Returns a function that runs it early. */
export function offerUndo(text, undo, { commit, seconds = BROWSER_SECONDS } = {}) {
  const close = async (action) => {
    if (!offers.includes(offer)) return;
    offers.splice(offers.indexOf(offer), 1);
    removedAt = -Infinity;
    const hadFocus = bar.contains(document.activeElement);
    draw();
    if (hadFocus) (offers.length ? bar : document.querySelector(".view:not([hidden]) h1")).focus();
    await action?.();
  };
  const offer = { text, undo, commit, close };
  offers.push(offer);
  draw();
  // What had the focus went with the item. On Undo itself, a second Enter would take the offer.
  if (document.activeElement === document.body) bar.focus();
  setTimeout(close, 1000 * seconds, commit);
  return () => close(commit);
}

function isSecondPress() {
  if (performance.now() - removedAt < SECOND_PRESS) return true;
  removedAt = performance.now();
  return false;
}

/** Removes what is at these places, each a `[shelf, id]` or the name of a remembered value. */
export async function removeItems(text, ...places) {
  if (isSecondPress()) return;
  const [items, names] = [places.filter(Array.isArray), places.filter((at) => !Array.isArray(at))];
  const values = names.map(recall);
  const { old } = await exchange(items, () => items.map(() => undefined));
  if (!old.some(Boolean)) return;
  for (const name of names) remember(name, null);
  offerUndo(text, () => {
    names.forEach((name, index) => remember(name, values[index]));
    return exchange(items, (now) => now.map((item, index) => item ?? old[index]));
  });
}

/** The server cannot undo, so it is told only when the offer ends or the page closes. Until then,
 * those who listen to `topic` leave out whatever `isDeleted`.
 */
export async function deleteOnServer(text, path, topic) {
  if (doomed.has(path) || isSecondPress()) return;
  const forget = () => (doomed.delete(path), announce(topic));
  const commit = async () => {
    try {
      await untilAnswered(() => call({ path, method: "DELETE", keepalive: true }));
    } catch (error) {
      if (!isGone(error)) offerUndo(`The server did not delete it. ${error.message}`, null);
    }
    await forget();
  };
  doomed.set(path, commit);
  await announce(topic);
  doomed.set(path, offerUndo(text, forget, { commit, seconds: SERVER_SECONDS }));
}

export const isDeleted = (path) => doomed.has(path);

/** Ends the offer early, as when its name is wanted again. */
export const finishDeleting = (path) => doomed.get(path)?.();

addEventListener("pagehide", () => [...doomed.keys()].forEach(finishDeleting));
