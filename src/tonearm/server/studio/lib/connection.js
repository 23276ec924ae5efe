// Knowing whether the server answers. A stopped one refuses at once, but a frozen one only says
// nothing, so it is probed for as long as anything waits on it.

import { withdrawOffline } from "./dom.js";

const [PROBE_EVERY, PROBE_TIMEOUT] = [2, 8]; // seconds
const LOST = "The server cannot be reached. Check that tonearm serve is still running.";
const BANNERS = {
  lost: "The connection is lost. Start the server again if it stopped; this page reconnects.",
  silent: "The server is not answering. It may be busy or stuck; this page keeps waiting.",
};
const banner = document.querySelector("#banner");
const events = new EventTarget();
let [waiting, isProbing] = [0, false];

export const address = (path) => new URL(path.slice(1), document.baseURI).href;
export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
const isAway = () => Boolean(banner.textContent);
const offline = () => Object.assign(new Error(LOST), { isPassing: true, isOffline: true });
export const onReconnect = (listener) => events.addEventListener("back", listener);

function setTrouble(trouble) {
  if (banner.textContent === (BANNERS[trouble] ?? "")) return;
  banner.textContent = BANNERS[trouble] ?? "";
  if (!trouble) withdrawOffline();
  events.dispatchEvent(new Event(trouble ? "away" : "back"));
}

async function probe() {
  if (isProbing) return;
  isProbing = true;
  for (await sleep(1); waiting || isAway(); await sleep(isAway() ? 1 : PROBE_EVERY)) {
    const signal = AbortSignal.timeout(1000 * PROBE_TIMEOUT);
    const trouble = await fetch(address("/health"), { signal }).then(
      (reply) => (reply.status >= 500 ? "lost" : null),
      (error) => (error.name === "TimeoutError" ? "silent" : "lost"),
    );
    setTrouble(trouble);
  }
  isProbing = false;
}

/** Shows the banner until the server answers again, and returns the error to throw. */
export function lost() {
  setTrouble("lost");
  probe();
  return offline();
}

/** The banner shows if the server falls silent before this promise settles. */
function watched(promise) {
  waiting++;
  probe();
  return promise.finally(() => waiting--);
}

/** A transfer that breaks off is a lost connection. */
export function unbroken(transfer) {
  return watched(transfer).catch((error) => {
    throw error.name === "AbortError" ? error : lost();
  });
}

/** For a wait that nothing else can stop: it fails if the server falls silent. */
export function unlessAway(promise) {
  return new Promise((resolve, reject) => {
    const fail = () => reject(offline());
    if (isAway()) fail();
    events.addEventListener("away", fail);
    const settled = watched(promise).then(resolve, reject);
    settled.then(() => events.removeEventListener("away", fail));
  });
}
