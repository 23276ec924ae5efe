// Labelled controls, and forms that keep their drafts and show each error beside its cause.

import { onDisk, sleep, whatIsLoading } from "./api.js";
import { button, errorLine, fill, h } from "./dom.js";
import { recall, remember } from "./saved.js";
import { languageName, size } from "./words.js";

let fields = 0;

/** `params` are the names that the server's errors may give it, if not the control's own. */
export function field(label, control, { hint, params = control.name } = {}) {
  const id = (control.id = `field-${++fields}`);
  control.setAttribute("aria-describedby", `${id}-hint ${id}-error`);
  return h(
    "div",
    { class: "field", "data-params": params },
    h("label", { htmlFor: id }, label),
    control,
    h("p", { class: "hint", id: `${id}-hint` }, hint),
    Object.assign(errorLine(), { id: `${id}-error` }),
  );
}

export const input = (name, placeholder = "") =>
  h("input", { name, placeholder, autocomplete: "off", dir: "auto" });
export const area = (name, rows, placeholder = "") =>
  h("textarea", { name, rows, placeholder, dir: "auto" });
export const number = (name, placeholder, limits = {}) =>
  h("input", { type: "number", name, placeholder, step: "any", ...limits });
export const check = (name, label, checked = false) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);
export const select = (name, options) =>
  h(
    "select",
    { name },
    options.map(([value, text]) => new Option(text, value)),
  );
export const columns = (...children) => h("div", { class: "columns" }, children);
export const more = (...children) =>
  h(
    "details",
    { class: "more" },
    h("summary", {}, "More settings"),
    h("div", { class: "stack" }, children),
  );
export const submit = (text, name) =>
  button(text, undefined, { type: "submit", class: "primary", icon: name });

/** Radio buttons that look like tabs. */
export function choice(name, label, options) {
  const items = options.map(([value, text], index) =>
    h("label", {}, h("input", { type: "radio", name, value, checked: !index }), text),
  );
  return h("div", { class: "tabs", role: "radiogroup", "aria-label": label }, items);
}

export function languageField(codes, blank = "Automatic") {
  const options = codes.map((code) => [code, languageName(code)]);
  options.sort((a, b) => a[1].localeCompare(b[1]));
  return field("Language", select("language", [["", blank], ...options]));
}

/** It says beforehand when its choice means a download. */
export function modelField(catalog, task) {
  const models = catalog.models.filter((model) => model.tasks.includes(task));
  // For speech, the server's choice depends on the voice.
  const usual = task === "speech" ? "Automatic" : `Default (${catalog.defaults[task]})`;
  const control = select("model", [["", usual], ...models.map(({ id }) => [id, id])]);
  const element = field("Model", control);
  control.addEventListener("refresh", () => {
    const model = models.find(({ id }) => id === (control.value || catalog.defaults[task]));
    const cost = model && !onDisk.has(model.id) && `Its first use downloads ${size(model.bytes)}. `;
    fill(element.querySelector(".hint"), cost, model?.notice);
  });
  return element;
}

export class Form {
  #name;
  #work = null;

  /** With a name, what is typed is kept as a draft. Ctrl+Enter submits from any field. */
  constructor(name, onsubmit, ...children) {
    this.#name = name;
    this.error = errorLine();
    this.status = h("p", { class: "status", role: "status" });
    this.element = h(
      "form",
      { class: "stack", noValidate: true },
      children,
      this.error,
      this.status,
    );
    this.controls = this.element.elements;
    this.element.onsubmit = (event) => (event.preventDefault(), onsubmit());
    this.element.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.element.onsubmit(event);
    };
    this.element.addEventListener("input", ({ target }) => {
      target.ariaInvalid = null;
      target.closest("[data-params]")?.querySelector(":scope > .error")?.replaceChildren();
      this.set({});
    });
    this.set((name && recall(`draft.${name}`)) ?? {});
  }

  /** Those that are not blank. */
  values() {
    const values = {};
    for (const { name, type, value, checked } of this.controls) {
      if (!name || (type === "radio" && !checked) || !value.trim()) continue;
      const isNumber = type === "number" || type === "range";
      values[name] = type === "checkbox" ? checked : isNumber ? Number(value) : value;
    }
    return values;
  }

  set(values) {
    for (const control of this.controls) {
      if (Object.hasOwn(values, control.name)) {
        const value = values[control.name] ?? "";
        if (control.type === "checkbox") control.checked = Boolean(value);
        else if (control.type === "radio") control.checked = control.value === value;
        else control.value = value;
        if (control.selectedIndex < 0) control.selectedIndex = 0;
      }
      control.dispatchEvent(new Event("refresh"));
    }
    if (this.#name) remember(`draft.${this.#name}`, this.values());
  }

  /** Beside the field that the error gives, or else the first that its words mention. */
  fail(error) {
    const opening = error.message.toLowerCase().split(/[;:]/)[0];
    const words = [error.param, ...opening.split(/\W+/).filter((word) => word !== "model")];
    const shown = [...this.element.querySelectorAll("[data-params]")].filter(
      (field) => !field.closest("[hidden]"),
    );
    const named = (word) => shown.find((field) => field.dataset.params.split(" ").includes(word));
    const cause = error.isPassing ? null : words.filter(Boolean).map(named).find(Boolean);
    const line = cause?.querySelector(":scope > .error") ?? this.error;
    line.textContent = error.message;
    cause?.querySelector("input, select, textarea")?.setAttribute("aria-invalid", "true");
    cause?.closest("details")?.setAttribute("open", "");
    line.scrollIntoView({ block: "nearest" });
  }

  /** Runs one piece of work at a time. It is given a signal, which `stop` sets off. */
  async run(doing, work) {
    if (this.#work) return;
    const own = (this.#work = new AbortController());
    for (const line of this.element.querySelectorAll(".error")) line.replaceChildren();
    for (const control of this.controls) control.ariaInvalid = null;
    this.element.classList.add("busy");
    this.status.textContent = doing;
    this.#explainWait(own, doing);
    try {
      for (const { name, validity, labels } of this.controls) {
        const message = `${labels?.[0]?.textContent} must be a number.`;
        if (validity.badInput) throw fault(name, message);
      }
      await work(own.signal);
    } catch (error) {
      if (error.name !== "AbortError") this.fail(error);
    } finally {
      this.#work = null;
      this.element.classList.remove("busy");
      this.status.textContent = "";
    }
  }

  discard() {
    remember(`draft.${this.#name}`, null);
  }

  stop() {
    this.#work?.abort();
  }

  async #explainWait(own, doing) {
    for (await sleep(1); this.#work === own; await sleep(1)) {
      const text = (await whatIsLoading()) || doing;
      if (this.#work === own && this.status.textContent !== text) this.status.textContent = text;
    }
  }
}

/** A fault that the page itself finds, such as a missing file. */
export const fault = (param, message) => Object.assign(new Error(message), { param });
