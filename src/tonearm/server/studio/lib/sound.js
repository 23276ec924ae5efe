// Playing 16-bit audio while it arrives, and letting one thing sound at a time.

import { call, failure, noticesOf, unbroken } from "./api.js";

export const RATE = 24_000;
const LEAD = 0.05; // Seconds in hand at the start. It doubles whenever the stream falls behind.
const MAX_LEAD = 2;
const AHEAD = 10; // Seconds that are handed to the device at once.

let context;
let hush = null;

/** Stops whatever is sounding. `stop` will be called when something else starts. */
export function silence(stop = null) {
  const last = hush;
  hush = stop;
  if (last !== stop) last?.();
}

export class Stream {
  #waiting = [];
  #sources = new Set();
  #end = 0; // The frame of the device's clock at which the next chunk belongs.
  #given = 0;
  #lead = LEAD;
  #isStopped = false;
  #onidle = () => {};

  /** Make it in a click, when the browser allows sound, so that the device is awake in time. */
  constructor() {
    context ??= new AudioContext({ sampleRate: RATE });
    context.resume();
    silence(() => this.stop());
  }

  get isSounding() {
    return this.#sources.size > 0;
  }

  /** The seconds that have been heard. */
  get played() {
    return Math.max(this.#given / RATE - Math.max(this.#end / RATE - context.currentTime, 0), 0);
  }

  /** Resolves when all that was added has been played, or it is stopped. */
  async idle() {
    if (this.isSounding) await new Promise((resolve) => (this.#onidle = resolve));
  }

  add(samples) {
    if (samples.length && !this.#isStopped) this.#waiting.push(samples);
    this.#schedule();
  }

  stop() {
    this.#isStopped = true;
    this.#waiting = [];
    for (const source of this.#sources) source.stop();
    this.#sources.clear();
    this.#onidle();
  }

  #schedule() {
    while (this.#waiting.length && this.#end / RATE < context.currentTime + AHEAD) {
      const samples = this.#waiting.shift();
      const buffer = context.createBuffer(1, samples.length, RATE);
      const floats = buffer.getChannelData(0);
      for (let index = 0; index < samples.length; index++) floats[index] = samples[index] / 32768;
      if (this.#end / RATE <= context.currentTime) {
        this.#end = Math.ceil((context.currentTime + this.#lead) * RATE);
        this.#lead = Math.min(2 * this.#lead, MAX_LEAD);
      }
      const source = new AudioBufferSourceNode(context, { buffer });
      source.connect(context.destination);
      source.onended = () => {
        if (!this.#sources.delete(source)) return;
        this.#schedule();
        if (!this.isSounding) this.#onidle();
      };
      source.start(this.#end / RATE);
      this.#sources.add(source);
      this.#end += samples.length;
      this.#given += samples.length;
    }
  }
}

export function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return new Int16Array(bytes.buffer);
}

/** Sends a speech request, and yields its samples. Only events can tell of a late failure.
 * `onnotices` and `onwords` get each list of notices and of timed words as it comes.
 */
export async function* speech(request, signal, onnotices = () => {}, onwords = () => {}) {
  const body = { ...request.body, response_format: "pcm", stream_format: "sse" };
  const reply = await call({ ...request, body }, signal);
  onnotices(noticesOf(reply));
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await unbroken(reader.read())).done;) {
    const lines = (rest + read.value).split("\n\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: {"))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.notices) onnotices(event.notices);
      if (event.error) throw failure(event.error);
      if (event.words) onwords(event.words);
      if (event.audio) yield fromBase64(event.audio);
    }
  }
}

/** Chunks of mono 16-bit samples, as a file. */
export function wav(chunks, rate = RATE) {
  const bytes = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const monoPcm = [Uint16Array.of(1, 1), Uint32Array.of(rate, 2 * rate), Uint16Array.of(2, 16)];
  const header = ["RIFF", Uint32Array.of(36 + bytes), "WAVEfmt ", Uint32Array.of(16), ...monoPcm];
  return new Blob([...header, "data", Uint32Array.of(bytes), ...chunks], { type: "audio/wav" });
}
