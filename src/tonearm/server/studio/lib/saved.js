// What the browser keeps across reloads: small values in localStorage, audio in IndexedDB.

const VERSION = 1;
const PREFIX = `tonearm.${VERSION}.`;
const FULL = "This browser cannot keep your work, so download it before you reload.";
const NEWER = "A newer tonearm keeps this browser’s takes and transcripts. Upgrade to see them.";

function warn(error) {
  const text = error.name === "VersionError" ? `${NEWER} Until then, download new ones.` : FULL;
  document.querySelector("#unsaved").textContent = text;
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

const finished = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database;

async function transact(mode, work) {
  try {
    database ??= finished(
      Object.assign(indexedDB.open("tonearm", VERSION), {
        onupgradeneeded: (event) => event.target.result.createObjectStore("items"),
      }),
    );
    const transaction = (await database).transaction("items", mode);
    const request = work(transaction.objectStore("items"));
    await new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
    return request.result;
  } catch (error) {
    warn(error);
  }
}

/** Items in the order of their ids. */
export class Shelf {
  constructor(name) {
    this.name = name;
  }

  async all() {
    const range = IDBKeyRange.bound([this.name], [this.name, []]);
    return (await transact("readonly", (items) => items.getAll(range))) ?? [];
  }

  get(id) {
    return transact("readonly", (items) => items.get([this.name, id]));
  }

  put(item) {
    return transact("readwrite", (items) => items.put(item, [this.name, item.id]));
  }

  remove(id) {
    return transact("readwrite", (items) => items.delete([this.name, id]));
  }
}

let lastId = 0;

/** Later ids are greater. */
export const newId = () => (lastId = Math.max(lastId + 1, Date.now()));
