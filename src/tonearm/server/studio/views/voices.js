import { blob, call, get, json, newSeed, post } from "../lib/api.js";
import { isSaved, preview, SAMPLE } from "../lib/casting.js";
import {
  button,
  confirmDelete,
  empty,
  errorLine,
  fill,
  h,
  iconButton,
  reporting,
  row,
} from "../lib/dom.js";
import { dropZone } from "../lib/drop.js";
import { area, choice, fault, field, Form, input, submit } from "../lib/form.js";
import { playButton, Player } from "../lib/player.js";
import { Shelf } from "../lib/saved.js";
import { facts } from "../lib/words.js";

const PATH = "/v1/audio/voices";
const MAX_DRAWN = 30e6; // bytes; a longer clip would take too much memory to draw

export async function voices() {
  const drafts = new Shelf("voice");
  const [list, listError] = [h("div", { class: "stack list" }), errorLine()];
  const [heard, tried] = [playerSlot("the recording"), playerSlot("the trial")];
  const zone = dropZone({
    label: "Drop or choose a recording",
    hint: "10 to 20 seconds of one person, who has agreed to it",
    params: "audio_sample ref_audio file audio recording",
    canRecord: true,
    onfile: listen,
  });
  const cloning = h(
    "div",
    { class: "stack" },
    zone.element,
    heard.element,
    field("What is said in it", area("text", 3, "Filled in from the recording"), {
      hint: "Correct any word that is wrong.",
      params: "text ref_text transcript",
    }),
  );
  const designing = field(
    "Description",
    area("prompt", 4, "Such as: an old sailor, hoarse and slow"),
    {
      hint: "Each try is a new voice, and saving keeps the last one.",
      params: "prompt instructions description style",
    },
  );
  const form = new Form(
    "voices",
    save,
    choice("kind", "How to make it", [
      ["clone", "From a recording"],
      ["design", "From a description"],
    ]),
    cloning,
    designing,
    field("Words to try it with", input("sample", SAMPLE), { params: "input" }),
    row(button("Try it", tryIt, { icon: "play" })),
    tried.element,
    field("Name", input("name")),
    row(submit("Save voice")),
    h("input", { type: "hidden", name: "trial" }),
  );
  const isCloning = () => form.values().kind === "clone";
  let clip = (await drafts.get("clip"))?.file;

  function showKind() {
    [cloning.hidden, designing.hidden] = [!isCloning(), isCloning()];
    tried.show();
  }

  function showClip(file) {
    zone.show((clip = file));
    heard.show(file?.size < MAX_DRAWN && file);
    tried.show();
  }

  async function listen(file) {
    form.stop();
    showClip(file);
    form.set({ text: "" });
    await drafts.put({ id: "clip", file });
    await form.run("Listening to it…", async (signal) => {
      const { text } = await json(post("/v1/audio/transcriptions", { file }), signal);
      form.set({ text: form.values().text ?? text });
    });
  }

  function tryIt() {
    return form.run("Trying the voice…", async (signal) => {
      const { text, prompt, sample = SAMPLE } = form.values();
      const seed = newSeed();
      const isClone = isCloning();
      const voice = isClone
        ? { ref_audio: requireClip(), ref_text: text }
        : { task_type: "VoiceDesign", instructions: prompt, seed };
      const body = { input: sample, ...voice, response_format: "wav", stream: false };
      tried.show(await blob(post("/v1/audio/speech", body), signal), true);
      if (!isClone) form.set({ trial: JSON.stringify({ prompt, text: sample, seed }) });
    });
  }

  function requireClip() {
    if (!clip) throw fault("audio_sample", "Record or choose a clip first.");
    return clip;
  }

  function request() {
    const { name = "", text, prompt, sample, trial = "{}" } = form.values();
    if (isCloning())
      return post(PATH, { name, audio_sample: clip ?? new File([], "clip.wav"), text });
    // The same words and seed make the voice that was last tried.
    const last = JSON.parse(trial);
    return post(PATH, {
      name,
      type: "prompt",
      prompt,
      text: sample,
      ...(last.prompt === prompt && last),
    });
  }

  function save() {
    return form.run("Saving the voice…", async (signal) => {
      const isClone = isCloning(); // The other tab may be open by the time that it is saved.
      if (isClone) requireClip();
      await call(request(), signal);
      if (isClone) {
        showClip(undefined);
        await drafts.remove("clip");
      }
      form.set({ name: "", ...(isClone ? { text: "" } : { prompt: "", trial: "" }) });
      tried.show();
      await refresh();
    });
  }

  function savedCard(voice) {
    const error = errorLine();
    const remove = async () => {
      if (!(await confirmDelete(voice.name, "The voice is removed from the server for good.")))
        return;
      await call({ path: `${PATH}/${encodeURIComponent(voice.id)}`, method: "DELETE" });
      await refresh();
    };
    const made = new Date(1000 * voice.created_at).toLocaleDateString("en", {
      dateStyle: "medium",
    });
    const about = facts(voice.prompt ?? "From a recording", made);
    const sample = (signal) => preview(voice, undefined, signal);
    const header = h(
      "header",
      {},
      playButton(`Preview ${voice.name}`, sample, ({ message }) => (error.textContent = message)),
      h("div", { class: "grow" }, h("h3", {}, voice.name), h("p", { class: "hint" }, about)),
      iconButton("remove", `Delete ${voice.name}`, () => reporting(error, remove)),
    );
    return h("article", { class: "card stack" }, header, error);
  }

  function refresh() {
    return reporting(listError, async () => {
      fill(list, (await get(PATH)).voices.filter(isSaved).map(savedCard));
    });
  }

  form.element.querySelector(".tabs").onchange = showKind;
  showKind();
  showClip(clip);
  const nothing = empty("voices", "No saved voices", "A saved voice appears in Speak and Book.");
  const saved = h(
    "section",
    { class: "stack" },
    h("h2", {}, "Saved voices"),
    listError,
    list,
    nothing,
  );
  const element = h("div", { class: "split" }, h("div", { class: "card" }, form.element), saved);
  return { element, request, enter: refresh };
}

/** Holds one player, or none. */
function playerSlot(name) {
  const element = h("div", { class: "slot" });
  let player;
  const show = (sound, plays) => {
    player?.destroy();
    player = sound ? new Player(sound, { name }) : null;
    if (plays) player.wave.once("ready", () => player.wave.play().catch(() => {}));
    fill(element, player?.element);
  };
  return { element, show };
}
