// A place to drop a file, choose one, or record one.

import { button, errorLine, fill, h, icon, reporting } from "./dom.js";
import { openMicrophone } from "./microphone.js";
import { silence, wav } from "./sound.js";
import { clock, size } from "./words.js";

/** Returns its `element`, and `show` to name the file that is chosen. */
export function dropZone({ label, hint, params, canRecord, onfile }) {
  const error = errorLine();
  const [title, note] = [h("strong", {}, label), h("span", { class: "hint" }, hint)];
  // It takes any name, since the server tells a format by its bytes.
  const picker = h("input", { type: "file", class: "unseen", "aria-label": label });
  const zone = h("label", { class: "drop" }, picker, icon("upload"), title, note);

  const take = (file) => file && reporting(error, () => onfile(file));
  picker.onchange = () => (take(picker.files[0]), (picker.value = ""));
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer: { files } }) => {
    zone.classList.remove("over");
    if (files.length > 1) error.textContent = "Drop one file at a time.";
    else take(files[0]);
  };

  const recorder = canRecord && recordButton(take, error);
  return {
    element: h("div", { class: "field", "data-params": params }, zone, recorder, error),
    show(file) {
      title.textContent = file?.name ?? label;
      note.textContent = file ? `${size(file.size)} · drop or choose another` : hint;
    },
  };
}

function recordButton(take, error) {
  const [time, meter] = [h("span", { class: "time" }), h("meter", { "aria-label": "Level" })];
  const toggle = button("Record", () => reporting(error, finish ?? start), { icon: "microphone" });
  const element = h("div", { class: "row" }, toggle);
  let finish = null;
  // Until it is stopped, a recording is only in memory.
  addEventListener("beforeunload", (event) => finish && event.preventDefault());

  async function start() {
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
      take(new File([wav(chunks, microphone.rate)], "recording.wav", { type: "audio/wav" }));
    };
    fill(toggle, icon("stop"), "Stop recording").classList.add("danger");
    element.append(meter, time);
  }

  return element;
}
