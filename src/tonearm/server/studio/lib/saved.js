// What the browser keeps: small values in localStorage, and items on shelves in IndexedDB.
// The store owns them. A view changes the store, and draws what the store then holds.

import { announce, onChange } from "./tabs.js";

const VERSION = 1;
const PREFIX = `tonearm.${VERSION}.`;
const FULL = "This browser has no room to keep your work, so download it before you reload.";
const NEWER = "A newer tonearm keeps this browser’s takes and transcripts. Upgrade to see them.";
const banner = document.querySelector("#unsaved");
const unsaved = new Map(); // Changes that the browser refused, which last until the page closes.

function warn(error) {
  const isNewer = error?.name === "VersionError";
  banner.textContent = isNewer ? `${NEWER} Until then, download new ones.` : FULL;
}

function withdrawWarning() {
  if (banner.textContent === FULL && ![...unsaved.values()].some(({ item }) => item)) {
    banner.textContent = "";
  }
}

export function recall(name) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + name));
  } catch {
    return null;
  }
}

export function remember(name, value) {
  try {
    if (value === null || value === undefined) localStorage.removeItem(PREFIX + name);
    else localStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch (error) {
    warn(error);
  }
}

/** When another tab remembers this name, `listener` gets the new value and the old. */
export function onRemembered(name, listener) {
  addEventListener("storage", ({ key, newValue, oldValue }) => {
    if (key === PREFIX + name) listener(JSON.parse(newValue), JSON.parse(oldValue));
  });
}

const finished = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database;

async function openItems(mode) {
  database ??= finished(
    Object.assign(indexedDB.open("tonearm", VERSION), {
      onupgradeneeded: (event) => event.target.result.createObjectStore("items"),
    }),
  );
  return (await database).transaction("items", mode).objectStore("items");
}

const read = (query) => openItems("readonly").then(query).then(finished).catch(warn);
const latest = (key, stored) => (unsaved.has(String(key)) ? unsaved.get(String(key)).item : stored);

/** Changes several items at once, with no other tab's change in between.
 *
 * A place is `[shelf, id]`. `decide` gets the item at each, and returns what each is to hold
 * (undefined for nothing), or null to change none. Resolves with the `old` items, and `isStored`.
 */
export async function exchange(places, decide) {
  const keys = places.map(([shelf, id]) => [shelf.name, id]);
  let [old, next, isStored] = [null, null, true];
  const settle = (stored) => {
    old = keys.map((key, index) => latest(key, stored[index]));
    next = decide(old);
  };
  try {
    const store = await openItems("readwrite");
    settle(await Promise.all(keys.map((key) => finished(store.get(key)))));
    next?.forEach((item, at) => (item ? store.put(item, keys[at]) : store.delete(keys[at])));
    await new Promise((oncomplete, reject) => {
      Object.assign(store.transaction, {
        oncomplete,
        onabort: ({ target }) => reject(target.error),
      });
    });
  } catch (error) {
    warn(error);
    isStored = false;
    if (!old) settle([]);
  }
  if (next) {
    keys.forEach((key, at) => {
      if (isStored) unsaved.delete(String(key));
      else unsaved.set(String(key), { key, item: next[at] });
    });
    if (isStored) withdrawWarning();
    await Promise.all([...new Set(keys.map(([name]) => name))].map(announce));
  }
  return { old, isStored };
}

/** Items, each with an `id`. */
export class Shelf {
  constructor(name) {
    this.name = name;
  }

  /** In the order of their ids. */
  async all() {
    const range = IDBKeyRange.bound([this.name], [this.name, []]);
    const stored = (await read((store) => store.getAll(range))) ?? [];
    const items = new Map(stored.map((item) => [item.id, item]));
    for (const { key, item } of unsaved.values()) if (key[0] === this.name) items.set(key[1], item);
    return [...items.values()].filter(Boolean).sort((a, b) => indexedDB.cmp(a.id, b.id));
  }

  async get(id) {
    return latest([this.name, id], await read((store) => store.get([this.name, id])));
  }

  /** For a new item. To change one, use `update`. */
  put(item) {
    return exchange([[this, item.id]], () => [item]);
  }

  /** `change` gets the item as it is stored, and returns the fields to replace. An item that has
   * been removed stays removed.
   */
  update(id, change) {
    return exchange([[this, id]], ([item]) => (item ? [{ ...item, ...change(item) }] : null));
  }

  remove(id) {
    return exchange([[this, id]], ([item]) => (item ? [undefined] : null));
  }

  /** Gives `draw` all the items, at once and after each change in any tab. */
  follow(draw) {
    let [last, next] = [Promise.resolve(), null];
    const redraw = async () => ((next = null), void draw(await this.all()));
    // Changes that come during one reading share the next.
    const refresh = () => (next ??= last = last.then(redraw).catch(reportError));
    onChange(this.name, refresh);
    return refresh();
  }
}

let lastId = 0;

/** Later ids are greater. The fraction keeps two tabs from choosing the same one. */
export const newId = () => (lastId = Math.max(lastId + 1, Date.now() + Math.random()));
