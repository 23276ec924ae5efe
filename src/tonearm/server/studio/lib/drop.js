// A place to drop a file, choose one, or record one.

import { button, confirm, errorLine, fill, h, icon, reporting } from "./dom.js";
import { openMicrophone } from "./microphone.js";
import { silence, wav } from "./sound.js";
import { clock, size } from "./words.js";

const RECORDED = /^recording( [\d .-]+)?\.wav$/i;
const ONLY_COPY = "What you recorded is not saved anywhere else.";

/** What tells one file from another, without reading it. */
export const factsOf = (file) => file && `${file.name} ${file.size} ${file.lastModified}`;
export const isSameFile = (a, b) => factsOf(a) === factsOf(b);

/** Returns its `element`, and `show` to name the file that is chosen. It asks before a recording
 * from the microphone is replaced, unless that `isKept` elsewhere.
 */
export function dropZone({ label, hint, params, canRecord, onfile, isKept = () => false }) {
  const error = errorLine();
  const [title, note] = [h("strong", {}, label), h("span", { class: "hint" }, hint)];
  // It takes any name, since the server tells a format by its bytes.
  const picker = h("input", { type: "file", class: "unseen", "aria-label": label });
  const zone = h("label", { class: "drop" }, picker, icon("upload"), title, note);
  let shown;

  async function mayReplace() {
    if (!RECORDED.test(shown?.name) || (await isKept(shown))) return true;
    return confirm("Replace your recording?", ONLY_COPY, ["Keep it", "Replace"], "danger");
  }

  const use = (file) => reporting(error, () => onfile(file));
  const take = async (file) => file && (await mayReplace()) && use(file);
  picker.onchange = () => (take(picker.files[0]), (picker.value = ""));
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer: { files } }) => {
    zone.classList.remove("over");
    if (files.length > 1) error.textContent = "Drop one file at a time.";
    else take(files[0]);
  };

  const recorder = canRecord && recordButton(mayReplace, use, error);
  return {
    element: h("div", { class: "field", "data-params": params }, zone, recorder, error),
    show(file) {
      title.textContent = (shown = file)?.name ?? label;
      note.textContent = file ? `${size(file.size)} · drop or choose another` : hint;
    },
  };
}

/** With the local time, so that a list can tell recordings apart. */
function recordingName() {
  return `Recording ${new Date().toLocaleString("sv").replaceAll(":", ".")}.wav`;
}

function recordButton(mayStart, use, error) {
  const [time, meter] = [h("span", { class: "time" }), h("meter", { "aria-label": "Level" })];
  const toggle = button("Record", () => reporting(error, finish ?? start), { icon: "microphone" });
  const element = h("div", { class: "row" }, toggle);
  let finish = null;
  // Until it is stopped, a recording is only in memory.
  addEventListener("beforeunload", (event) => finish && event.preventDefault());

  async function start() {
    if (finish || !(await mayStart())) return;
    const chunks = [];
    const onblock = (samples, level) => {
      chunks.push(samples);
      meter.value = level;
      time.textContent = clock((chunks.length * samples.length) / microphone.rate);
    };
    silence();
    toggle.ariaDisabled = "true";
    finish = () => {};
    const microphone = await openMicrophone(onblock, { onlost: () => finish() }).finally(() => {
      toggle.ariaDisabled = finish = null;
    });
    finish = () => {
      microphone.close();
      finish = null;
      fill(toggle, icon("microphone"), "Record").classList.remove("danger");
      meter.remove();
      time.remove();
      use(new File([wav(chunks, microphone.rate)], recordingName(), { type: "audio/wav" }));
    };
    fill(toggle, icon("stop"), "Stop recording").classList.add("danger");
    element.append(meter, time);
  }

  return element;
}
