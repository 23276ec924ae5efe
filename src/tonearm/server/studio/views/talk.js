import { address, call, failure, key, lost, post } from "../lib/api.js";
import { button, empty, errorLine, fill, h, icon } from "../lib/dom.js";
import { area, field, Form, modelField } from "../lib/form.js";
import { openMicrophone } from "../lib/microphone.js";
import { recall, remember } from "../lib/saved.js";
import { fromBase64, Stream } from "../lib/sound.js";

const MAX_KEPT = 200; // turns, across a reload

export function talk(catalog) {
  const log = h("ol", { class: "stack list turns", role: "log", "aria-label": "Conversation" });
  const orb = h("button", { class: "orb", type: "submit" });
  const state = h("p", { class: "state", role: "status" });
  const error = errorLine();
  const toggle = () => (session ? end() : begin());
  const stage = new Form(null, toggle, h("div", { class: "stage" }, orb, state), error);
  const form = new Form(
    "talk",
    toggle,
    field("Instructions", area("instructions", 3, "Such as: be brief and friendly"), {
      hint: "They apply from the next conversation.",
    }),
    modelField(catalog, "conversation"),
  );
  let session = null;

  function show(text) {
    if (state.textContent === text) return;
    state.textContent = text;
    orb.ariaLabel = session ? "End the conversation" : "Start talking";
    fill(orb, icon(session ? "stop" : "microphone")).classList.toggle("on", Boolean(session));
  }

  function begin() {
    return stage.run("Getting ready…", async (signal) => {
      error.textContent = "";
      const { model = catalog.defaults.conversation, instructions } = form.values();
      const onblock = (samples, level) => {
        session?.hear(samples);
        orb.style.setProperty("--level", level);
      };
      const options = { isCall: true, onlost: () => end("The microphone was disconnected.") };
      const microphone = await openMicrophone(onblock, options).catch(({ message }) =>
        end(message),
      );
      if (!microphone) return;
      try {
        // A socket cannot say why it was refused, so the key and the models are tried first.
        for (const name of [model, catalog.defaults.transcription]) {
          await call(post(`/v1/models/${encodeURIComponent(name)}/load`), signal);
        }
        const hooks = { show, addTurn, end, warn: (message) => (error.textContent = message) };
        session = new Session(microphone, model, instructions, hooks);
        if (log.lastChild) log.append(h("li", { class: "break" }, "New conversation"));
      } catch (cause) {
        microphone.close();
        throw cause;
      }
    });
  }

  function end(message = "") {
    stage.stop(); // The microphone is already open while the models load.
    session?.close();
    if (session) keep(); // An idle tab must not overwrite what another has kept.
    session = null;
    error.textContent = message;
    show("Press to start talking");
  }

  function addTurn(role, text = "") {
    const turn = h("li", { class: `turn ${role}`, dir: "auto" }, text);
    log.append(turn);
    return turn;
  }

  function keep() {
    const turns = [...log.querySelectorAll(".turn:not(:empty)")].slice(-MAX_KEPT);
    remember(
      "talk",
      turns.map((turn) => [turn.classList[1], turn.textContent]),
    );
  }

  function request() {
    const { model = catalog.defaults.conversation, instructions } = form.values();
    const messages = [{ role: "user", content: "Hello." }];
    if (instructions) messages.unshift({ role: "system", content: instructions });
    const body = { model, messages, modalities: ["text", "audio"], audio: { format: "wav" } };
    const note = "This page talks over the WebSocket at /v1/realtime. Here is one turn over HTTP.";
    return { ...post("/v1/chat/completions", body), note };
  }

  for (const [role, text] of recall("talk") ?? []) addTurn(role, text);
  show("Press to start talking");
  addEventListener("pagehide", () => end());
  new MutationObserver(() => (log.scrollTop = log.scrollHeight)).observe(log, {
    childList: true,
    subtree: true,
  });
  const clear = button("Clear", () => (fill(log), keep()), { class: "quiet" });
  const nothing = empty(
    "talk",
    "Nothing said yet",
    "With headphones, it never mistakes its own voice for yours.",
  );
  const results = h(
    "section",
    { class: "stack tall" },
    h("header", {}, h("h2", {}, "Conversation"), clear),
    log,
    nothing,
  );
  return {
    element: h(
      "div",
      { class: "split narrow" },
      h("div", { class: "card" }, stage.element),
      results,
      h("div", { class: "card last" }, form.element),
    ),
    request,
    leave: () => end(), // A microphone is never left open out of sight.
  };
}

/** One Realtime socket. The server finds the turns, and this plays and cuts off the replies. */
class Session {
  #turns = new Map();
  #reply = null;
  #isReady = false;

  constructor(microphone, model, instructions, hooks) {
    Object.assign(this, { microphone, hooks });
    const url = address(`/v1/realtime?${new URLSearchParams({ model })}`).replace(/^http/, "ws");
    try {
      this.socket = new WebSocket(url, key ? ["realtime", `openai-insecure-api-key.${key}`] : []);
    } catch {
      throw new Error(
        "A browser cannot send this key on a socket. Give the server one of letters, digits and hyphens.",
      );
    }
    const input = { format: { type: "audio/pcm", rate: microphone.rate }, transcription: {} };
    this.socket.onopen = () =>
      this.#send("session.update", { session: { instructions, audio: { input } } });
    this.socket.onmessage = ({ data }) => this.#handle(JSON.parse(data));
    this.socket.onclose = () => hooks.end(lost().message);
    queueMicrotask(() => hooks.show("Connecting…"));
  }

  hear(samples) {
    const audio = btoa(String.fromCharCode(...new Uint8Array(samples.buffer)));
    if (this.#isReady) this.#send("input_audio_buffer.append", { audio });
  }

  close() {
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
    this.microphone.close();
    this.#reply?.stream.stop();
    this.#reply = null;
    for (const turn of this.#turns.values()) if (!turn.textContent) turn.remove();
  }

  #send(type, fields) {
    if (this.socket.readyState === WebSocket.OPEN)
      this.socket.send(JSON.stringify({ type, ...fields }));
  }

  #handle(event) {
    const { show, warn, addTurn, end } = this.hooks;
    const turn = this.#turns.get(event.item_id);
    const reply = this.#reply;
    switch (event.type) {
      case "session.updated":
        this.#isReady = true;
        return show("Listening");
      case "input_audio_buffer.speech_started":
        this.#interrupt();
        this.#turns.set(event.item_id, addTurn("user"));
        return show("Hearing you");
      case "input_audio_buffer.speech_stopped":
        return show("Thinking");
      case "response.output_item.added":
        this.#reply = { id: event.item.id, stream: new Stream() };
        return this.#turns.set(event.item.id, addTurn("assistant"));
      case "conversation.item.input_audio_transcription.delta":
      case "response.output_audio_transcript.delta":
        return turn?.append(event.delta);
      case "conversation.item.input_audio_transcription.completed":
        return event.transcript || turn?.remove();
      case "response.output_audio.delta":
        if (reply?.id !== event.item_id) return;
        reply.stream.add(fromBase64(event.delta));
        return show("Speaking");
      case "response.done":
        return reply?.stream.idle().then(() => {
          if (this.#reply !== reply) return;
          this.#reply = null;
          show("Listening");
        });
      case "conversation.item.input_audio_transcription.failed":
      case "error":
        return (this.#isReady ? warn : end)(failure(event.error).message);
    }
  }

  /** The model is told how much was heard, so that it forgets the rest. */
  #interrupt() {
    if (!this.#reply) return;
    const { id, stream } = this.#reply;
    const heard = Math.floor(1000 * stream.played);
    this.#reply = null;
    stream.stop();
    this.#send("conversation.item.truncate", {
      item_id: id,
      content_index: 0,
      audio_end_ms: heard,
    });
    this.#turns.get(id).classList.add("cut");
  }
}
