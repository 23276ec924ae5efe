// Choosing a voice by ear, with the other settings that Speak and Book share.

import { blob, get, post } from "./api.js";
import { errorLine, fill, h, reporting } from "./dom.js";
import { columns, field, input, languageField, modelField } from "./form.js";
import { playButton } from "./player.js";
import { capital } from "./words.js";

export const SAMPLE = "The tide was out, and the boats lay still in the harbour.";
const KOKORO = /^[a-z][fm]_/;
const previews = new Map();

/** A saved voice's `created_at` tells it from an earlier one of the same name. */
export async function preview(voice, model, signal) {
  const name = JSON.stringify([voice.id, voice.created_at, model]);
  const body = { input: SAMPLE, voice: voice.id || undefined, model, response_format: "wav" };
  if (!previews.has(name)) {
    previews.set(name, await blob(post("/v1/audio/speech", { ...body, stream: false }), signal));
  }
  return previews.get(name);
}

export const isSaved = (voice) => "created_at" in voice;

/** Without the locale and quality of Piper's names, or the two letters before Kokoro's. */
export function voiceName(id = "") {
  const name = id.replace(/^\w+_[A-Z]{2}-(\w+)-\w+$/, "$1").replace(KOKORO, "");
  return name.split("_").map(capital).join(" ") || "Default";
}

/** Returns its `fields` for a form, and `refresh`, which lists the chosen model's voices.
 * `inUse` gives the name of one to offer even if the model does not list it.
 */
export function casting(catalog, inUse = () => null) {
  const [list, error] = [h("div", { class: "voices" }), errorLine()];
  const chosen = h("input", { type: "hidden", name: "voice" });
  const legend = h("legend", {}, "Voice");
  const picker = h(
    "fieldset",
    { class: "field", "data-params": "voice" },
    legend,
    chosen,
    list,
    error,
  );
  const model = modelField(catalog, "speech");
  const modelName = () => model.querySelector("select").value || undefined;
  const speed = h("input", {
    type: "range",
    name: "speed",
    min: 0.5,
    max: 2,
    step: 0.05,
    value: 1,
  });
  const pace = field("Speed", speed);
  const shownSpeed = pace.firstChild.appendChild(h("span", { class: "time", "aria-hidden": true }));

  function option(voice) {
    const name = voiceName(voice.id);
    const known = catalog.models.find(({ id }) => id === voice.id) ?? voice;
    const about = isSaved(voice) ? "Saved" : (known.about ?? (KOKORO.test(voice.id) && voice.id));
    const radio = h("input", { type: "radio", name: "shown_voice", value: voice.id });
    radio.oninput = () => (chosen.value = voice.id);
    const sample = (signal) => ((error.textContent = ""), preview(voice, modelName(), signal));
    return h(
      "div",
      { class: "voice" },
      h("label", {}, radio, h("strong", {}, name), h("span", { class: "hint" }, about)),
      playButton(`Preview ${name}`, sample, ({ message }) => (error.textContent = message)),
    );
  }

  function showChoice() {
    for (const radio of list.querySelectorAll("input"))
      radio.checked = radio.value === chosen.value;
  }

  async function refresh() {
    const name = modelName();
    const query = name ? `?${new URLSearchParams({ model: name })}` : "";
    const listed = await reporting(error, () => get(`/v1/audio/voices${query}`));
    if (name !== modelName()) return;
    const own = listed?.voices.filter((voice) => voice.type !== "stock") ?? [];
    own.sort((a, b) => isSaved(b) - isSaved(a));
    if (inUse() && !own.some(({ id }) => id === inUse())) own.unshift({ id: inUse() });
    fill(list, [{ id: "", about: "The model’s choice" }, ...own].map(option));
    if (listed && !own.some((voice) => voice.id === chosen.value)) chosen.value = "";
    showChoice();
    const place = list.querySelector(".voice:has(:checked)")?.offsetTop ?? 0;
    list.scrollTop = place - list.clientHeight / 2;
  }

  chosen.addEventListener("refresh", showChoice);
  speed.addEventListener("refresh", () => (shownSpeed.textContent = `${speed.value}×`));
  model.addEventListener("change", refresh);
  const style = field("Style", input("style", "Such as: warm and unhurried"), {
    hint: "It needs Qwen3-TTS. With the default voice, it describes a new one.",
    params: "style instructions",
  });
  const fields = [picker, style, columns(languageField(catalog.languages.speech), pace), model];
  return { fields, refresh };
}

/** A form's values as a request's fields. */
export function delivery({ shown_voice, speed, ...rest }) {
  return { ...rest, speed: speed === 1 ? undefined : speed };
}
