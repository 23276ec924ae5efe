// Opening the microphone, and saying what to do when that fails.

import { lost, unlessAway } from "./connection.js";

const MAX_RATE = 48_000;
const ADVICE = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this site, from the icon beside the address, and try again.",
  NotFoundError: "There is no microphone. Connect one and try again.",
  NotReadableError: "The microphone is in use. Close the program that has it, and try again.",
};
const INSECURE = "Browsers allow the microphone only at localhost or over HTTPS. Open it that way.";

/** `onblock` gets samples and their level, from 0 to 1. A call needs its echo removed, whereas a
 * voice to clone is best left untouched. Resolves with the `rate`, and `close`. If the `signal`
 * goes off meanwhile, it is closed again.
 */
export async function openMicrophone(onblock, { isCall = false, onlost, signal } = {}) {
  if (!navigator.mediaDevices) throw new Error(INSECURE);
  const audio = { echoCancellation: isCall, noiseSuppression: isCall, autoGainControl: isCall };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(ADVICE[error.name] ?? `The microphone cannot be opened: ${error.message}.`);
  });
  let context = new AudioContext(); // Firefox records only at the device's own rate.
  if (context.sampleRate > MAX_RATE) {
    context.close();
    context = new AudioContext({ sampleRate: MAX_RATE });
  }
  const [track] = stream.getTracks();
  const close = () => (track.stop(), context.close());
  try {
    await unlessAway(context.audioWorklet.addModule(new URL("capture.js", import.meta.url)));
  } catch (error) {
    close();
    throw error.isOffline ? error : lost(); // The script that reads the microphone comes from the server.
  }
  if (signal?.aborted) (close(), signal.throwIfAborted());
  const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
  const capture = new AudioWorkletNode(context, "capture", mono);
  capture.port.onmessage = ({ data }) => {
    const peak = data.reduce((most, sample) => Math.max(most, sample), 0);
    if (track.readyState === "live") onblock(data, Math.sqrt(peak / 32768));
  };
  track.onended = onlost;
  context.createMediaStreamSource(stream).connect(capture);
  return { rate: context.sampleRate, close };
}
