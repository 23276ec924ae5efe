// Telling every tab, this one included, that something which they share has changed.

const channel = new BroadcastChannel("tonearm");
const listeners = new Map();
const notify = (topic) => Promise.all((listeners.get(topic) ?? []).map((listener) => listener()));

channel.onmessage = ({ data: topic }) => notify(topic);

export function onChange(topic, listener) {
  listeners.set(topic, [...(listeners.get(topic) ?? []), listener]);
}

/** Resolves when this tab's listeners have finished. */
export function announce(topic) {
  channel.postMessage(topic);
  return notify(topic);
}
