// One Realtime socket. The server finds the turns, and this plays and cuts off the replies.

import { address, failure, key } from "./api.js";
import { lost, unlessAway } from "./connection.js";
import { newId } from "./saved.js";
import { fromBase64, Stream } from "./sound.js";

const BAD_KEY =
  "A browser cannot send this API key on a socket. Give the server a key of letters, digits and hyphens.";
const HEARD = "conversation.item.input_audio_transcription";

export class Session {
  #id = newId();
  #hooks;
  #socket;
  #turns = new Map(); // by the server's ids, those whose words are still to come
  #reply = null;
  #state = "connecting"; // then open, ending, finishing and closed
  #isHearing = false;
  #open = new AbortController();

  /** `hooks`: `show(state)`, `keep(turn)` after each change to one, `tell(notices)`, `warn(error)`,
   * which is given null once all is well, and `fail(error)`, after which the session is closed.
   */
  constructor({ model, instructions, rate }, hooks) {
    this.#hooks = hooks;
    const url = address(`/v1/realtime?${new URLSearchParams({ model })}`).replace(/^http/, "ws");
    try {
      this.#socket = new WebSocket(url, key ? ["realtime", `openai-insecure-api-key.${key}`] : []);
    } catch {
      throw new Error(BAD_KEY);
    }
    const input = { format: { type: "audio/pcm", rate }, transcription: {} };
    this.#socket.onopen = () =>
      this.#send("session.update", { session: { instructions, audio: { input } } });
    this.#socket.onmessage = ({ data }) => this.#handle(JSON.parse(data));
    this.#socket.onclose = () => this.#fail(lost());
    const { signal } = this.#open;
    unlessAway(new Promise((resolve) => (signal.onabort = resolve))).catch((error) =>
      this.#fail(error),
    );
    const isOwed = () => this.#state !== "open" && this.#turns.size;
    addEventListener("beforeunload", (event) => isOwed() && event.preventDefault(), { signal });
  }

  hear(samples) {
    const audio = btoa(String.fromCharCode(...new Uint8Array(samples.buffer)));
    if (this.#state === "open") this.#send("input_audio_buffer.append", { audio });
  }

  /** The socket stays until what was last said has been written down. */
  end() {
    if (this.#state === "connecting") this.#close();
    if (this.#state !== "open") return;
    this.#interrupt();
    this.#state = "ending";
    this.#send("session.update", { session: {} }); // Its answer follows all that was heard.
  }

  #close() {
    this.#state = "closed";
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#open.abort();
    this.#interrupt();
    for (const id of this.#turns.keys()) this.#finishTurn(id);
  }

  #fail(error) {
    const isWanted = ["connecting", "open"].includes(this.#state);
    this.#close();
    if (isWanted) this.#hooks.fail(error);
  }

  #send(type, fields) {
    if (this.#socket.readyState === WebSocket.OPEN)
      this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  #show(text) {
    if (this.#state === "open") this.#hooks.show(text);
  }

  #addTurn(id, role) {
    this.#turns.set(id, { id: newId(), session: this.#id, role, text: "" });
    this.#changeTurn(id, {});
  }

  #changeTurn(id, changes) {
    if (this.#turns.has(id)) this.#hooks.keep({ ...Object.assign(this.#turns.get(id), changes) });
  }

  #finishTurn(id, changes) {
    this.#changeTurn(id, { ...changes, isOver: true });
    this.#turns.delete(id);
  }

  #handle(event) {
    if (event.notices) this.#hooks.tell(event.notices);
    this.#obey(event);
    if (this.#state === "finishing" && !this.#turns.size) this.#close();
  }

  #obey({ type, item_id: id, item, delta, response, error }) {
    const reply = this.#reply;
    switch (type) {
      case "session.updated":
        if (this.#state === "ending") return this.#finish();
        this.#state = "open";
        return this.#show("Listening");
      case "input_audio_buffer.speech_started":
        this.#isHearing = true;
        this.#interrupt();
        this.#addTurn(id, "user");
        return this.#show("Hearing you");
      case "input_audio_buffer.speech_stopped":
        this.#isHearing = false;
        return this.#show("Thinking");
      case "response.output_item.added":
        if (this.#state !== "open") return;
        this.#reply = { id: item.id, stream: new Stream() };
        return this.#addTurn(item.id, "assistant");
      case `${HEARD}.delta`:
      case "response.output_audio_transcript.delta":
        return this.#changeTurn(id, { text: this.#turns.get(id)?.text + delta });
      case `${HEARD}.completed`:
        return this.#finishTurn(id);
      case "response.output_audio.delta":
        if (reply?.id !== id) return;
        reply.stream.add(fromBase64(delta));
        return this.#show("Speaking");
      case "response.done":
        if (response.status === "failed") this.#hooks.warn(failure(response.status_details.error));
        if (response.status === "completed") this.#hooks.warn(null);
        if (!reply && !this.#isHearing) this.#show("Listening");
        return reply?.stream.idle().then(() => {
          if (this.#reply !== reply) return;
          this.#reply = null;
          this.#finishTurn(reply.id);
          this.#show("Listening");
        });
      case `${HEARD}.failed`:
        this.#finishTurn(id);
        return this.#hooks.warn(failure(error));
      case "error":
        return this.#state === "open"
          ? this.#hooks.warn(failure(error))
          : this.#fail(failure(error));
    }
  }

  #finish() {
    this.#state = "finishing";
    if (this.#isHearing) this.#send("input_audio_buffer.commit");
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
    this.#finishTurn(id, { isCut: true });
  }
}
