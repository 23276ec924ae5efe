import { call, post } from "../lib/api.js";
import { button, empty, fill, h, icon, mirror } from "../lib/dom.js";
import { area, field, Form, modelField } from "../lib/form.js";
import { openMicrophone } from "../lib/microphone.js";
import { recall, remember, Shelf } from "../lib/saved.js";
import { Session } from "../lib/session.js";
import { removeItems } from "../lib/undo.js";

const IDLE = "Press to start talking";

export async function talk(catalog) {
  const turns = new Shelf("turn");
  const log = h("ol", { class: "stack list turns", role: "log", "aria-label": "Conversation" });
  const orb = h("button", { class: "orb", type: "submit" });
  const state = h("p", { class: "state", role: "status" });
  const toggle = () => (conversation ? end() : begin());
  const stage = new Form(null, toggle, h("div", { class: "stage" }, orb, state));
  const form = new Form(
    "talk",
    toggle,
    field("Instructions", area("instructions", 3, "Such as: be brief and friendly"), {
      hint: "They apply from the next conversation.",
    }),
    modelField(catalog, "conversation"),
  );
  const blank = new Map(); // This tab's turns that have no words yet, and so are not stored.
  let stored = [];
  let conversation = null; // from the press that starts one, with its `session` once it is ready

  function show(text) {
    if (state.textContent !== text) state.textContent = text;
    const label = conversation ? "End the conversation" : "Start talking";
    if (orb.ariaLabel === label) return;
    orb.ariaLabel = label;
    fill(orb, icon(conversation ? "stop" : "microphone")).classList.toggle(
      "on",
      Boolean(conversation),
    );
  }

  function begin() {
    return stage.run("Getting ready…", async (signal) => {
      const own = (conversation = {});
      const fail = (error) => (conversation === own && end(), stage.fail(error, begin));
      const { model = catalog.defaults.conversation, instructions } = form.values();
      const onblock = (samples, level) => {
        own.session?.hear(samples);
        orb.style.setProperty("--level", level);
      };
      const onlost = () => fail(new Error("The microphone was disconnected."));
      const warn = (error) => (error ? stage.fail(error) : fill(stage.error));
      show(IDLE);
      try {
        own.microphone = await openMicrophone(onblock, { isCall: true, onlost, signal });
        // A socket cannot say why it was refused, so the key and the models are tried first.
        for (const name of [model, catalog.defaults.transcription]) {
          await call(post(`/v1/models/${encodeURIComponent(name)}/load`), signal);
        }
        signal.throwIfAborted();
        const hooks = { show, keep, fail, warn, tell: (notices) => stage.tell(notices) };
        own.session = new Session({ model, instructions, rate: own.microphone.rate }, hooks);
        show("Connecting…");
      } catch (error) {
        signal.throwIfAborted(); // It has been ended already.
        end();
        throw error;
      }
    });
  }

  function end() {
    stage.stop();
    conversation?.microphone?.close();
    conversation?.session?.end();
    conversation = null;
    show(IDLE);
  }

  /** Only the tab that has a conversation writes its turns. */
  async function keep(turn) {
    if (turn.text) await turns.put(turn);
    if (turn.text || turn.isOver) blank.delete(turn.id);
    else blank.set(turn.id, turn);
    draw();
  }

  const drawTurns = mirror(log, turnItem);

  function draw() {
    const waiting = [...blank.values()].filter(({ id }) => !stored.some((turn) => turn.id === id));
    const all = [...stored, ...waiting].sort((a, b) => a.session - b.session || a.id - b.id);
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 50;
    drawTurns(
      all.flatMap((turn, index) => {
        const isFirst = index && turn.session !== all[index - 1].session;
        return isFirst ? [{ id: `before ${turn.session}` }, turn] : [turn];
      }),
    );
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  function request() {
    const { model = catalog.defaults.conversation, instructions } = form.values();
    const messages = [{ role: "user", content: "Hello." }];
    if (instructions) messages.unshift({ role: "system", content: instructions });
    const body = { model, messages, modalities: ["text", "audio"], audio: { format: "wav" } };
    const note = "This page talks over the WebSocket at /v1/realtime. Here is one turn over HTTP.";
    return { ...post("/v1/chat/completions", body), note };
  }

  // Release 0.1.0 kept the turns as one list.
  for (const [id, [role, text]] of (recall("talk") ?? []).entries()) {
    await turns.put({ id, session: 0, role, text });
  }
  remember("talk", null);
  await turns.follow((all) => ((stored = all), draw()));
  show(IDLE);
  addEventListener("pagehide", end);
  const places = () => stored.map(({ id }) => [turns, id]);
  const clear = button("Clear", () => removeItems("Cleared the conversation.", ...places()), {
    class: "quiet",
  });
  const nothing = empty(
    "talk",
    "Nothing said yet",
    "Use headphones, so that the model does not mistake its own voice for yours.",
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
    enter: () => (log.scrollTop = log.scrollHeight),
    leave: end, // A microphone is never left open out of sight.
  };
}

function turnItem(turn) {
  if (!turn.role) return h("li", { class: "break" }, "New conversation");
  const item = h("li", { class: `turn ${turn.role}`, dir: "auto" });
  item.update = ({ text, isCut = false }) => {
    // Adding only the new words keeps a screen reader from saying the rest again.
    if (text !== item.textContent) item.append(text.slice(item.textContent.length));
    item.classList.toggle("cut", isCut);
  };
  item.update(turn);
  return item;
}
