// Choosing a voice by ear, with the other settings that Speak and Book share.

import { blob, get, post } from "./api.js";
import { errorLine, fill, h, noticeList, reporting, showError } from "./dom.js";
import { columns, field, hidden, input, languageField, modelField } from "./form.js";
import { playButton } from "./player.js";
import { onChange } from "./tabs.js";
import { isDeleted } from "./undo.js";
import { capital, languageName } from "./words.js";

export const SAMPLE = "The tide was out, and the boats lay still in the harbour.";
export const VOICES = "/v1/audio/voices";
const KOKORO = /^[abefhijpz][fm]_[a-z]+$/;
const BLEND = /[+(]/;
const MANY = 24; // voices, above which they can be searched
const previews = new Map();

export const voicePath = (id) => `${VOICES}/${encodeURIComponent(id)}`;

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
  if (BLEND.test(id)) return id;
  const name = KOKORO.test(id) ? id.slice(3) : id.replace(/^\w+_[A-Z]{2}-(\w+)-\w+$/, "$1");
  return name.split("_").map(capital).join(" ") || "Default";
}

const nameOf = (voice) => (isSaved(voice) ? voice.name : voiceName(voice.id));

/** Returns its `fields` for a form; `refresh`, which lists the chosen model's voices; and `name`,
 * which gives the chosen one's. `inUse` gives one to offer even if the model does not list it.
 */
export function casting(catalog, inUse = () => null) {
  const [list, notices, error] = [h("div", { class: "voices" }), noticeList(), errorLine()];
  const chosen = hidden("voice");
  const search = h("input", {
    type: "search",
    placeholder: "Find a voice",
    "aria-label": "Find a voice",
    hidden: true,
  });
  const blend = input("", "Such as: af_bella(2)+af_sky(1)");
  const blending = field("Blend of Kokoro voices", blend, {
    hint: "Join their names with +. A number in brackets is that voice’s share.",
    params: "",
  });
  const legend = h("legend", {}, "Voice");
  const picker = h(
    "fieldset",
    { class: "field", "data-params": "voice" },
    legend,
    chosen,
    search,
    list,
    blending,
    notices,
    error,
  );
  const model = modelField(catalog, "speech");
  const modelName = () => model.querySelector("select").value || undefined;
  const language = languageField(catalog.languages.speech);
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
  let listed = { voices: [] }; // with the `model` that they belong to
  let [seen, languagesFor] = [null, null];
  const isListed = () => !chosen.value || listed.voices.some(({ id }) => id === chosen.value);

  /** A change that the person did not make is announced as one, so that the draft follows. */
  function change(control, value, why) {
    control.value = value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
    notices.append(h("li", {}, why));
  }

  function option(voice) {
    const name = nameOf(voice);
    const known = catalog.models.find(({ id }) => id === voice.id) ?? voice;
    const about = isSaved(voice) ? "Saved" : (known.about ?? (KOKORO.test(voice.id) && voice.id));
    const radio = h("input", { type: "radio", name: "shown_voice", value: voice.id });
    radio.oninput = () => ((chosen.value = voice.id), (blend.value = ""), fill(notices));
    const sample = (signal) => (fill(error), preview(voice, modelName(), signal));
    return h(
      "div",
      { class: "voice" },
      h("label", {}, radio, h("strong", {}, name), " ", h("span", { class: "hint" }, about)),
      playButton(`Preview ${name}`, sample, (cause) => showError(error, cause)),
    );
  }

  function showChoice() {
    if (BLEND.test(chosen.value) && blend.value.trim() !== chosen.value) blend.value = chosen.value;
    if (blend.value.trim() !== chosen.value) blend.value = "";
    blending.hidden =
      !blend.value && !listed.voices.some((voice) => !isSaved(voice) && KOKORO.test(voice.id));
    for (const radio of list.querySelectorAll("input"))
      radio.checked = radio.value === chosen.value;
  }

  function showMatches() {
    const wanted = search.hidden ? "" : search.value.trim().toLowerCase();
    for (const tile of list.children)
      tile.hidden = !tile.textContent.toLowerCase().includes(wanted);
  }

  async function listVoices() {
    const model = modelName();
    const reply = await get(`${VOICES}?${new URLSearchParams(model && { model })}`);
    if (model !== modelName()) return;
    const voices = reply.voices.filter(
      ({ id, type }) => type !== "stock" && !isDeleted(voicePath(id)),
    );
    voices.sort((a, b) => isSaved(b) - isSaved(a));
    const isOffered = (id) => !id || BLEND.test(id) || voices.some((voice) => voice.id === id);
    if (!isOffered(inUse())) voices.unshift({ id: inUse() });
    const lastName = name();
    if (JSON.stringify(listed) !== JSON.stringify({ model, voices })) {
      listed = { model, voices };
      fill(list, [{ id: "", about: "The model’s choice" }, ...voices].map(option));
    }
    if (!isOffered(chosen.value) && !blend.value) {
      const cause = `The voice “${lastName}” has been deleted, or is not one of this model’s`;
      change(chosen, "", `${cause}, so Default is chosen.`);
    }
    search.hidden = voices.length <= MANY;
    showChoice();
    showMatches();
    const place = list.querySelector(".voice:has(:checked)")?.offsetTop ?? 0;
    list.scrollTop = place - list.clientHeight / 2;
  }

  /** If the server cannot tell, as for half a blend, all are offered and speaking will say why. */
  async function listLanguages() {
    const fields = { model: modelName(), voice: chosen.value };
    const query = String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value)));
    if (query === languagesFor || blend === document.activeElement) return;
    languagesFor = query;
    const reply = await get(`/v1/audio/languages?${query}`).catch(() => null);
    if (query !== languagesFor) return;
    const control = language.querySelector("select");
    for (const option of control.options) {
      const isRefused = Boolean(reply && option.value && !reply.languages.includes(option.value));
      option.hidden = option.disabled = isRefused;
    }
    if (control.selectedOptions[0].disabled) {
      const cause = `This voice does not speak ${languageName(control.value)}`;
      change(control, "", `${cause}, so the language is now Automatic.`);
    }
  }

  function name() {
    return nameOf(listed.voices.find(({ id }) => id === chosen.value) ?? { id: chosen.value });
  }

  async function refresh() {
    await reporting(error, listVoices);
    languagesFor = null;
    await listLanguages();
  }

  // The form may have been changed by another tab, or from a take.
  chosen.addEventListener("refresh", () => {
    showChoice();
    const [last, now] = [seen, (seen = { model: modelName(), voice: chosen.value })];
    if (last && last.model !== now.model) refresh();
    else if (last && last.voice !== now.voice && isListed()) listLanguages();
  });
  model.addEventListener("input", () => fill(notices), { capture: true });
  blend.oninput = () => ((chosen.value = blend.value.trim()), fill(notices), fill(error));
  blend.onblur = listLanguages;
  search.oninput = showMatches;
  search.onkeydown = (event) => void (event.key === "Enter" && event.preventDefault());
  speed.addEventListener("refresh", () => (shownSpeed.textContent = `${speed.value}×`));
  onChange("voices", refresh);
  const style = field("Style", input("style", "Such as: warm and unhurried"), {
    hint: "It needs Qwen3-TTS. With the default voice, it describes a new one.",
    params: "style instructions",
  });
  return { fields: [picker, style, columns(language, pace), model], refresh, name };
}

/** A form's values as a request's fields. */
export function delivery({ shown_voice, speed, ...rest }) {
  return { ...rest, speed: speed === 1 ? undefined : speed };
}
