import { get, post } from "../lib/api.js";
import { empty, fill, h, row } from "../lib/dom.js";
import { dropZone, isSameFile } from "../lib/drop.js";
import {
  check,
  fault,
  field,
  Form,
  input,
  languageField,
  modelField,
  more,
  select,
  stopButton,
  submit,
} from "../lib/form.js";
import { Jobs } from "../lib/jobs.js";
import { Reader, recordings, transcripts } from "../lib/reader.js";
import { newId, recall, remember } from "../lib/saved.js";
import { removeItems } from "../lib/undo.js";

const TRACKS = [
  ["", "The file’s default"],
  ["all", "All tracks"],
  ...Array.from({ length: 16 }, (_, index) => [index + 1, `Track ${index + 1}`]),
];

export async function transcribe(catalog) {
  let [file, items, reader] = [undefined, [], null];
  let wanted = recall("transcript"); // Each tab shows the one that it last chose.
  const zone = dropZone({
    label: "Drop or choose audio or video",
    hint: "Any common format",
    params: "file",
    canRecord: true,
    onfile: choose,
    isKept: async (chosen) => {
      const all = await recordings.all();
      return all.some(({ id, file }) => id !== "draft" && isSameFile(file, chosen));
    },
  });
  const form = new Form(
    "transcribe",
    start,
    zone.element,
    languageField(catalog.languages.transcription, "Detect it"),
    modelField(catalog, "transcription"),
    more(
      field("Names and terms", input("prompt"), { hint: "Spelled as you want them written." }),
      field("Sound track", select("track", TRACKS), {
        hint: "If a file has several, its transcript lists them.",
      }),
      check("translate", "Translate into English"),
    ),
    row(
      submit("Transcribe"),
      stopButton(() => form.stop()),
    ),
  );
  const earlier = select("", []);
  const shelf = h("div", { class: "card" }, field("Your transcripts", earlier));
  const place = h("div", { class: "list" });
  const jobs = new Jobs("transcribe", collect);

  function choose(chosen) {
    if (file && !isSameFile(file, chosen)) form.set({ track: "" }); // It was the last file's.
    zone.show((file = chosen));
    return recordings.put({ id: "draft", file });
  }

  function request() {
    const { translate, ...rest } = form.values();
    const body = {
      file: file ?? new File([], "audio.mp3"),
      ...rest,
      translate: translate || undefined,
    };
    return { ...post("/v1/transcripts", body), isJob: true, output: "transcript.json" };
  }

  function start() {
    return form.run("Uploading…", async (signal) => {
      if (!file) throw fault("file", "Record or choose a file first.");
      await jobs.start(request(), { id: newId(), title: file.name, labels: form.labels() }, signal);
    });
  }

  async function collect({ outputs, notices }, { note: { id, title }, request }) {
    const { file, track } = request?.body ?? {};
    const item = { id, title, notices, track, transcript: await get(outputs[0].url) };
    // A job that release 0.1.0 started has no request, and its recording is stored already.
    return [[transcripts, item], ...(file ? [[recordings, { id, file }]] : [])];
  }

  /** One that has just been made or brought back is opened, unless a correction is being typed. */
  function list(all) {
    const fresh = all.findLast(({ id }) => !items.some((item) => item.id === id));
    if (fresh && items.length && !reader?.isEditing) wanted = fresh.id;
    const ids = (list) => list.map(({ id }) => id).join();
    if (ids(all) !== ids(items)) {
      fill(
        earlier,
        all.toReversed().map(({ id, title }) => new Option(title, id)),
      );
    }
    items = all;
    shelf.hidden = items.length < 2;
    open(wanted);
  }

  function open(id) {
    const item = items.find((item) => item.id === id) ?? items.at(-1);
    earlier.value = wanted = item?.id;
    if (item && reader?.id === item.id) return reader.update(item);
    remember("transcript", wanted);
    reader?.destroy();
    reader = item && new Reader(item, () => remove(item));
    fill(place, reader?.element);
  }

  async function remove({ id, title }) {
    const places = [[transcripts, id], [recordings, id], `corrections.${id}`];
    if (isSameFile((await recordings.get(id))?.file, file)) places.push([recordings, "draft"]);
    await removeItems(`Deleted “${title}” and its recording.`, ...places);
  }

  earlier.onchange = () => open(Number(earlier.value));
  await recordings.follow((all) => zone.show((file = all.find(({ id }) => id === "draft")?.file)));
  await transcripts.follow(list);
  const nothing = empty(
    "transcribe",
    "No transcript yet",
    "Once you have one, click any word to hear it.",
  );
  const side = h("div", { class: "stack" }, h("div", { class: "card" }, form.element), shelf);
  const results = h("section", { class: "stack" }, jobs.element, place, nothing);
  return { element: h("div", { class: "split narrow" }, side, results), request };
}
