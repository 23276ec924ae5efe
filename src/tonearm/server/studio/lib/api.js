// The server's public API. A request is `{path, method, body}`, and the same object is what
// "Code" shows. A body that holds a file goes as a form, and any other as JSON.

import { ask, h, row, saveFile } from "./dom.js";
import { recall, remember } from "./saved.js";
import { size } from "./words.js";

const LOST = "The server cannot be reached. Check that tonearm serve is still running.";
const RETRYING =
  "The connection is lost. Start the server again if it stopped; this page reconnects.";
const NO_MODEL = "Check the server’s connection and disk, or choose a model that is on disk.";
const banner = document.querySelector("#banner");

export const address = (path) => new URL(path.slice(1), document.baseURI).href;
export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
export const post = (path, body) => ({ path, method: "POST", body });
export const hasFile = (body) => Object.values(body).some((value) => value instanceof Blob);
export const newSeed = () => Math.floor(Math.random() * 1e6);
export let key = recall("key");

export function failure({ message, param, code }, status) {
  const advice = code === "model_unavailable" ? ` ${NO_MODEL}` : "";
  return Object.assign(new Error(message + advice), { param, status });
}

/** Shows the banner until the server answers again, and returns the error to throw. */
export function lost() {
  if (!banner.textContent) {
    banner.textContent = RETRYING;
    untilAnswered(() => sleep(1).then(() => call({ path: "/health" }))).then(() => {
      banner.textContent = "";
    });
  }
  return Object.assign(new Error(LOST), { isPassing: true });
}

export async function call(request, signal) {
  const { path, method = "GET" } = request;
  let { body } = request;
  const [headers, usedKey] = [{}, key];
  // A header holds bytes, and the server reads the key's as UTF-8.
  if (key)
    headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  if (body && hasFile(body)) {
    body = new FormData();
    for (const [name, value] of Object.entries(request.body)) {
      if (value !== undefined) body.append(name, value);
    }
  } else if (body) {
    [body, headers["content-type"]] = [JSON.stringify(body), "application/json"];
  }
  const reply = await unbroken(fetch(address(path), { method, headers, body, signal }));
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  if (!error) {
    // A proxy answered in the server's place.
    if (reply.status >= 500) throw lost();
    throw new Error(`A proxy refused the request, with status ${reply.status}.`);
  }
  if (reply.status !== 401) {
    throw Object.assign(failure(error, reply.status), { isPassing: reply.status === 429 });
  }
  if (key === usedKey) await askForKey(error.message);
  return call(request, signal);
}

/** A transfer that breaks off is a lost connection. */
export function unbroken(transfer) {
  return transfer.catch((error) => Promise.reject(error.name === "AbortError" ? error : lost()));
}

export const json = async (request, signal) => unbroken((await call(request, signal)).json());
export const blob = async (request, signal) => unbroken((await call(request, signal)).blob());
export const get = (path) => json({ path });
export const onDisk = new Set(); // as of the last catalog

export async function getCatalog() {
  const catalog = await get("/v1/catalog");
  for (const { id, on_disk } of catalog.models) if (on_disk) onDisk.add(id);
  return catalog;
}

/** Tries again while the server is away or full. */
export async function untilAnswered(attempt) {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!error.isPassing) throw error;
      await sleep(1);
    }
  }
}

/** A link cannot carry the key, so with one the file passes through the page. */
export async function download(path, title, extension) {
  saveFile(key ? await blob({ path }) : address(path), title, extension);
}

export function loadingNote(model) {
  if (model.on_disk) return `Loading ${model.id}…`;
  return `Downloading ${model.id}: ${size(model.bytes_on_disk)} of ${size(model.bytes)}`;
}

/** What a slow request may be waiting for. */
export async function whatIsLoading() {
  const model = (await getCatalog().catch(() => null))?.models.find((model) => model.loading);
  return model ? loadingNote(model) : "";
}

let asking = null;

function askForKey(message) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const keep = h("input", { type: "checkbox" });
  asking ??= ask(
    "This server needs its API key",
    h("p", {}, "Enter the key that it was started with, by --api-key or TONEARM_API_KEY."),
    h("label", { class: "field" }, "API key", input),
    key && h("p", { class: "error", role: "alert" }, message),
    h("label", { class: "check" }, keep, "Remember it in this browser"),
    row(h("button", { class: "primary" }, "Continue")),
  ).then(() => {
    [key, asking] = [input.value.trim(), null];
    remember("key", keep.checked ? key : null);
  });
  return asking;
}
