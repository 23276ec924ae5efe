// Labelled controls, and forms that keep their drafts and show each error beside its cause.

import { onDisk, sleep, whatIsLoading } from "./api.js";
import { button, errorLine, fill, h, noticeList, showError, showNotices } from "./dom.js";
import { onRemembered, recall, remember } from "./saved.js";
import { facts, languageName, shortened, size } from "./words.js";

const SECOND_PRESS = 500; // milliseconds, in which the same work is not started again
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
export const check = (name, label, defaultChecked = false) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, defaultChecked }), label);
export const select = (name, options) =>
  h(
    "select",
    { name },
    options.map(([value, text]) => new Option(text, value)),
  );
export const hidden = (name) => h("input", { type: "hidden", name });
export const columns = (...children) => h("div", { class: "columns" }, children);
export const stopButton = (stop) => button("Stop", stop, { class: "while-busy" });
export const submit = (text, name) =>
  button(text, undefined, { type: "submit", class: "primary", icon: name });

/** Settings that fold away. Its summary names those that are on, so that none acts unseen. */
export function more(...children) {
  const on = h("span", { class: "changed" });
  const summary = h("summary", {}, "More settings", on);
  const element = h("details", { class: "more" }, summary, h("div", { class: "stack" }, children));
  const refresh = () => {
    const settings = [...element.querySelectorAll("input, select, textarea")].map(changedSetting);
    on.textContent = facts(...settings);
  };
  element.addEventListener("refresh", refresh, { capture: true });
  return element;
}

function changedSetting(control) {
  // `labels` is empty until the form is on the page.
  const label = (control.closest("label") ?? control.closest(".field")?.firstChild)?.textContent;
  if (!label) return "";
  if (control.type === "checkbox") {
    return (
      control.checked !== control.defaultChecked && `${label}: ${control.checked ? "on" : "off"}`
    );
  }
  const text = control.options
    ? control.selectedIndex > 0 && control.selectedOptions[0].text
    : control.value.trim();
  return text && `${label}: ${shortened(text, 20)}`;
}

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
  #shown = {}; // the values, as of the last change
  #done = null; // the last work, if it succeeded and nothing has been typed since

  /** With a name, what is typed is kept as a draft, which every tab shows. Ctrl+Enter submits from
   * any field. Each control gets a `refresh` event whenever any value may have changed.
   */
  constructor(name, onsubmit, ...children) {
    this.#name = name;
    this.error = errorLine();
    this.notices = noticeList();
    this.status = h("p", { class: "status", role: "status" });
    this.element = h(
      "form",
      { class: "stack", noValidate: true },
      children,
      this.error,
      this.notices,
      this.status,
    );
    this.controls = this.element.elements;
    this.element.onsubmit = (event) => (event.preventDefault(), onsubmit());
    this.element.onkeydown = (event) => {
      const isSend = event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat;
      if (isSend) this.element.onsubmit(event);
    };
    this.element.addEventListener("input", ({ target }) => {
      this.#withdrawErrors(target);
      if (!this.error.querySelector("button")) fill(this.error); // It was about the old values.
      this.set({});
    });
    this.show((name && recall(`draft.${name}`)) ?? {});
    if (name)
      onRemembered(`draft.${name}`, (draft, old) => draft && this.show(changes(old ?? {}, draft)));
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

  /** Only the fields that have changed are written to the draft, so other tabs' changes stay. */
  set(values) {
    const old = this.#shown;
    this.show(values);
    const name = `draft.${this.#name}`;
    if (this.#name) remember(name, { ...recall(name), ...changes(old, this.#shown) });
  }

  /** As `set`, but in this tab alone. */
  show(values) {
    for (const control of this.controls) {
      if (Object.hasOwn(values, control.name)) {
        this.#withdrawErrors(control);
        const value = values[control.name] ?? "";
        if (control.type === "checkbox") control.checked = Boolean(value);
        else if (control.type === "radio") control.checked = control.value === value;
        else control.value = value;
        if (control.selectedIndex < 0) control.selectedIndex = 0;
      }
    }
    this.#shown = this.values();
    for (const control of this.controls) control.dispatchEvent(new Event("refresh"));
  }

  /** Shows the server's notices under the form, until its next work. */
  tell(notices = []) {
    const shown = [...this.notices.children].map((item) => item.textContent);
    showNotices(this.notices, [...new Set([...shown, ...notices])]);
  }

  /** The label of each field in sight, by the names that the server gives it. */
  labels() {
    const pairs = this.#fields().flatMap((field) => {
      const label = field.querySelector(":scope > label[for]")?.firstChild.textContent;
      return label ? field.dataset.params.split(" ").map((name) => [name, label]) : [];
    });
    return Object.fromEntries(pairs);
  }

  /** Beside the field that the error gives, or else the first that its words mention. */
  fail(error, retry) {
    const opening = error.message.toLowerCase().split(/[;:]/)[0];
    const words = [error.param, ...opening.split(/\W+/).filter((word) => word !== "model")];
    const shown = this.#fields();
    const named = (word) => shown.find((field) => field.dataset.params.split(" ").includes(word));
    const cause = error.isPassing ? null : words.filter(Boolean).map(named).find(Boolean);
    const line = cause?.querySelector(":scope > .error") ?? this.error;
    showError(line, { ...error, message: reworded(error.message, this.labels()) }, retry);
    cause?.querySelector("input, select, textarea")?.setAttribute("aria-invalid", "true");
    cause?.closest("details")?.setAttribute("open", "");
    line.scrollIntoView({ block: "nearest" });
  }

  /** Runs one piece of work at a time, and once for a double press. The work is given a signal,
   * which `stop` sets off.
   */
  async run(doing, work) {
    const started = performance.now();
    const press = `${doing} ${this.element.querySelector("[type=submit]")?.textContent}`;
    const isRepeat = this.#done?.press === press && started - this.#done.started < SECOND_PRESS;
    if (this.#work || isRepeat) return;
    const own = (this.#work = new AbortController());
    for (const line of this.element.querySelectorAll(".error, .notices")) line.replaceChildren();
    for (const control of this.controls) control.ariaInvalid = null;
    this.element.classList.add("busy");
    this.status.textContent = doing;
    this.#explainWait(own, doing);
    try {
      for (const { name, validity, labels } of this.controls) {
        const message = `“${labels?.[0]?.textContent}” must be a number.`;
        if (validity.badInput) throw fault(name, message);
      }
      await work(own.signal);
      if (doing) this.#done = { press, started };
    } catch (error) {
      if (error.name !== "AbortError") this.fail(error, () => this.run(doing, work));
    } finally {
      this.#work = null;
      this.element.classList.remove("busy");
      this.status.textContent = "";
    }
  }

  stop() {
    this.#work?.abort();
  }

  #fields() {
    const fields = [...this.element.querySelectorAll("[data-params]")];
    return fields.filter((field) => !field.closest("[hidden]"));
  }

  #withdrawErrors(control) {
    this.#done = control.ariaInvalid = null;
    control.closest("[data-params]")?.querySelector(":scope > .error")?.replaceChildren();
  }

  async #explainWait(own, doing) {
    for (await sleep(1); this.#work === own; await sleep(1)) {
      const text = (await whatIsLoading()) || doing;
      if (this.#work === own && this.status.textContent !== text) this.status.textContent = text;
    }
  }
}

/** The values that differ, with null for one that has become blank. */
function changes(old, values) {
  const names = Object.keys({ ...old, ...values });
  const changed = names.filter((name) => (old[name] ?? null) !== (values[name] ?? null));
  return Object.fromEntries(changed.map((name) => [name, values[name] ?? null]));
}

/** The server calls a field by its name in the API, and the page by its label. */
export function reworded(message, labels = {}) {
  const opening = /^The (?:value of |field )?(\w+)(?= (?:must|is|needs) )/;
  return message.replace(opening, (all, name) =>
    Object.hasOwn(labels, name) ? `“${labels[name]}”` : all,
  );
}

/** A fault that the page itself finds, such as a missing file. */
export const fault = (param, message) => Object.assign(new Error(message), { param });
