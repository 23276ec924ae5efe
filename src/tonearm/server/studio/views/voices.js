import { call, get, json, newSeed, noticesOf, post, unbroken } from "../lib/api.js";
import { isSaved, preview, SAMPLE, voicePath, VOICES } from "../lib/casting.js";
import {
  ask,
  button,
  empty,
  errorLine,
  fill,
  h,
  iconButton,
  mirror,
  reporting,
  row,
  showError,
} from "../lib/dom.js";
import { dropZone, isSameFile } from "../lib/drop.js";
import {
  area,
  choice,
  fault,
  field,
  Form,
  hidden,
  input,
  stopButton,
  submit,
} from "../lib/form.js";
import { playButton, Player } from "../lib/player.js";
import { Shelf } from "../lib/saved.js";
import { announce, onChange } from "../lib/tabs.js";
import { deleteOnServer, finishDeleting, isDeleted, offerUndo } from "../lib/undo.js";
import { facts } from "../lib/words.js";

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
    row(
      submit("Save voice"),
      stopButton(() => form.stop()),
    ),
    hidden("trial"),
    hidden("heard"), // Whisper's words, which tell whether the person has corrected them
  );
  const isCloning = () => form.values().kind === "clone";
  let clip;

  function showKind() {
    if (designing.hidden === isCloning() && cloning.hidden !== isCloning()) return;
    [cloning.hidden, designing.hidden] = [!isCloning(), isCloning()];
    tried.show();
  }

  function showClip(file) {
    if (isSameFile(file, clip)) return;
    zone.show((clip = file));
    heard.show(file?.size < MAX_DRAWN && file);
    tried.show();
  }

  function setClip({ file, text, heard }) {
    showClip(file);
    form.set({ text, heard });
    return file ? drafts.put({ id: "clip", file }) : drafts.remove("clip");
  }

  /** The last clip and its words come back if the server refuses this one. */
  async function listen(file) {
    const last = { ...form.values(), file: clip };
    form.stop();
    await setClip({ file, text: last.file ? "" : last.text });
    const undo = () => (form.stop(), setClip(last));
    const withdraw = last.file && offerUndo(`Replaced “${last.file.name}”.`, undo);
    await form.run("Listening to it…", async (signal) => {
      try {
        const { text, notices } = await json(post("/v1/audio/transcriptions", { file }), signal);
        form.set({ text: form.values().text ?? text, heard: text });
        form.tell(notices);
      } catch (error) {
        if ([400, 413].includes(error.status)) await Promise.all([withdraw?.(), setClip(last)]);
        throw error;
      }
    });
  }

  function tryIt() {
    return form.run("Trying the voice…", async (signal) => {
      const { text, prompt, sample = SAMPLE } = form.values();
      const seed = newSeed();
      const isClone = isCloning();
      if (!isClone) requireDescription();
      const voice = isClone
        ? { ref_audio: requireClip(), ref_text: text }
        : { task_type: "VoiceDesign", instructions: prompt, seed };
      const body = { input: sample, ...voice, response_format: "wav", stream: false };
      const reply = await call(post("/v1/audio/speech", body), signal);
      form.tell(noticesOf(reply));
      tried.show(await unbroken(reply.blob()), true);
      if (!isClone) form.set({ trial: JSON.stringify({ prompt, text: sample, seed }) });
    });
  }

  function requireClip() {
    if (!clip) throw fault("audio_sample", "Record or choose a recording first.");
    return clip;
  }

  function requireDescription() {
    if (!form.values().prompt) throw fault("prompt", "Describe the voice first.");
  }

  function request() {
    const { name = "", text, prompt, sample, trial = "{}" } = form.values();
    if (isCloning())
      return post(VOICES, { name, audio_sample: clip ?? new File([], "clip.wav"), text });
    // The same words and seed make the voice that was last tried.
    const last = JSON.parse(trial);
    return post(VOICES, {
      name,
      type: "prompt",
      prompt,
      text: sample,
      ...(last.prompt === prompt && last),
    });
  }

  function save() {
    return form.run("Saving the voice…", async (signal) => {
      const [order, isClone, { name, text, heard }] = [request(), isCloning(), form.values()];
      (isClone ? requireClip : requireDescription)();
      if (!name) throw fault("name", "Give the voice a name.");
      await finishDeleting(voicePath(name.trim().toLowerCase()));
      const send = (fields) => json(post(VOICES, { ...order.body, ...fields }), signal);
      const saved = await (isClone && text !== heard ? saveCorrected(send) : send());
      form.tell(saved.notices);
      // Whatever has been changed meanwhile is the start of another voice.
      if (isClone && isSameFile(clip, order.body.audio_sample)) await setClip({});
      if (!isClone && form.values().prompt === order.body.prompt)
        form.set({ prompt: "", trial: "" });
      if (form.values().name === name) form.set({ name: "" });
      tried.show();
      await announce("voices");
    });
  }

  const drawSaved = mirror(list, savedCard);

  function refresh() {
    return reporting(listError, async () => {
      const saved = (await get(VOICES)).voices.filter(isSaved);
      const kept = saved.filter(({ id }) => !isDeleted(voicePath(id)));
      // A name can be used again, for another voice.
      drawSaved(kept.map((voice) => ({ id: `${voice.id} ${voice.created_at}`, voice })));
    });
  }

  form.controls.kind[0].addEventListener("refresh", showKind);
  showKind();
  await drafts.follow(([draft]) => showClip(draft?.file));
  onChange("voices", refresh);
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

/** Asks whose words to save, if the server would not keep those that the person wrote. */
async function saveCorrected(send) {
  try {
    return await send({ exact_text: true });
  } catch (error) {
    if (error.code !== "text_differs") throw error;
    const answer = await ask(
      "Which words should the voice keep?",
      h("p", { dir: "auto" }, error.message),
      h(
        "p",
        { class: "muted" },
        "A voice sounds best when its words match its sound exactly. If you keep yours, the whole recording is saved with them.",
      ),
      row(
        h("button", { class: "quiet" }, "Cancel"),
        h("button", { value: "heard" }, "Use these words"),
        h("button", { value: "mine", class: "primary" }, "Keep my words"),
      ),
    );
    if (!answer) throw new DOMException("Cancelled", "AbortError");
    return send({ as_is: answer === "mine" });
  }
}

function savedCard({ voice }) {
  const error = errorLine();
  const remove = () => deleteOnServer(`Deleted “${voice.name}”.`, voicePath(voice.id), "voices");
  const made = new Date(1000 * voice.created_at).toLocaleDateString("en", { dateStyle: "medium" });
  const about = facts(voice.prompt ?? "From a recording", made);
  const sample = (signal) => (fill(error), preview(voice, undefined, signal));
  const header = h(
    "header",
    {},
    playButton(`Preview ${voice.name}`, sample, (cause) => showError(error, cause)),
    h("div", { class: "grow" }, h("h3", {}, voice.name), h("p", { class: "hint" }, about)),
    iconButton("remove", `Delete ${voice.name}`, remove),
  );
  const words = h("p", { class: "prose", dir: "auto" }, voice.text);
  return h("article", { class: "card stack" }, header, words, error);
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
