// The server's public API. A request is `{path, method, body}`, and the same object is what
// "Code" shows. A body that holds a file goes as a form, and any other as JSON.

import { address, lost, sleep, unbroken } from "./connection.js";
import { ask, confirm, h, row, saveFile } from "./dom.js";
import { recall, remember } from "./saved.js";
import { size } from "./words.js";

export { address, sleep, unbroken };

const NO_MODEL = "Check the server’s connection and disk, or choose a model that is on disk.";
const LARGE = 200e6; // bytes; a smaller download is not asked about

export const post = (path, body) => ({ path, method: "POST", body });
export const hasFile = (body) => Object.values(body).some((value) => value instanceof Blob);
export const newSeed = () => Math.floor(Math.random() * 1e6);
export let key = recall("key");

export function failure({ message, param, code }, status) {
  const advice = code === "model_unavailable" ? ` ${NO_MODEL}` : "";
  return Object.assign(new Error(message + advice), { param, code, status });
}

export const isGone = (error) => error.status === 404;
/** Those of a reply that is not JSON. A JSON reply, a job or an event has its own `notices`. */
export const noticesOf = (reply) => JSON.parse(reply.headers.get("x-notices") ?? "[]");

/** It asks for the key if the server wants one, and before a download of more than the request's
 * `maxDownload`, which may be null for no limit. If that is declined, it throws as if stopped.
 */
export async function call(request, signal) {
  const { path, method = "GET", keepalive, maxDownload = LARGE } = request;
  let { body } = request;
  const [headers, usedKey] = [{}, key];
  if (method === "POST" && maxDownload !== null) headers["x-max-download"] = maxDownload;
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
  const reply = await unbroken(fetch(address(path), { method, headers, body, signal, keepalive }));
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  if (!error) {
    // A proxy answered in the server's place.
    if (reply.status >= 500) throw lost();
    throw new Error(`A proxy refused the request, with status ${reply.status}.`);
  }
  if (error.code === "download_needed" && error.bytes > maxDownload) {
    await askToDownload(error);
    return call({ ...request, maxDownload: error.bytes }, signal);
  }
  if (reply.status !== 401) {
    error.message = withFileName(error.message, request.body);
    throw Object.assign(failure(error, reply.status), { isPassing: reply.status === 429 });
  }
  if (key === usedKey) await askForKey(error.message);
  return call(request, signal);
}

/** The server does not repeat an upload's name. */
function withFileName(message, body = {}) {
  const file = Object.values(body).find((value) => value instanceof File);
  return file
    ? message.replace(/^The (audio|recording|file)\b(?!['’])/, () => `“${file.name}”`)
    : message;
}

export const json = async (request, signal) => unbroken((await call(request, signal)).json());
export const blob = async (request, signal) => unbroken((await call(request, signal)).blob());
export const get = (path) => json({ path });
export const onDisk = new Set(); // as of the last catalog

export async function getCatalog() {
  const catalog = await get("/v1/catalog");
  for (const { id, on_disk } of catalog.models) onDisk[on_disk ? "add" : "delete"](id);
  return catalog;
}

const agreed = new Set(); // the models that this page has been allowed to download

async function askToDownload({ model, bytes }) {
  const text = `This needs the model ${model}, which the server downloads once and then keeps.`;
  const ask = () => confirm(`Download ${size(bytes)}?`, text, ["Not now", "Download"]);
  if (!agreed.has(model) && !(await ask())) throw new DOMException("Declined", "AbortError");
  agreed.add(model);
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
    h("p", {}, "Enter the key that the server was given, with --api-key or TONEARM_API_KEY."),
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
