// A request as a curl command and as a Python program.

import { address, hasFile, key } from "./api.js";
import { ask, button, h, row } from "./dom.js";

const quoted = (text) => `'${String(text).replaceAll("'", "'\\''")}'`;
const fieldsOf = (body) => Object.entries(body).filter(([, value]) => value !== undefined);

// `output` names a file for the reply. With `isJob`, the reply is a job to follow.
function curl({ path, method = "GET", body, output, isJob }) {
  const lines = [`curl --fail-with-body ${quoted(address(path))}`];
  if (key) lines.push('-H "Authorization: Bearer $TONEARM_API_KEY"');
  if (body && hasFile(body)) {
    for (const [name, value] of fieldsOf(body)) {
      const file = value instanceof File && value.name.replace(/["\\]/g, "\\$&");
      if (file) lines.push(`-F ${quoted(`${name}=@"${file}"`)}`);
      else lines.push(`--form-string ${quoted(`${name}=${value}`)}`);
    }
  } else if (body) {
    lines.push("-H 'Content-Type: application/json'", `-d ${quoted(JSON.stringify(body))}`);
  } else if (method !== "GET") {
    lines.push(`-X ${method}`);
  }
  if (output && !isJob) lines.push(`-o ${output}`);
  const next = `\n# Poll ${path}/ID until it is completed, then fetch ${path}/ID/content.`;
  return lines.join(" \\\n  ") + (isJob ? next : "");
}

function literal(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value instanceof File) return `open(${literal(value.name)}, "rb")`;
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${fieldsOf(value).map(pair).join(", ")}}`;
}

const pair = ([name, value]) => `${literal(name)}: ${literal(value)}`;

function python({ path, method = "GET", body, output, isJob }) {
  const groups = {};
  for (const field of fieldsOf(body ?? {})) {
    const group = field[1] instanceof File ? "files" : hasFile(body) ? "data" : "json";
    (groups[group] ??= []).push(`        ${pair(field)},`);
  }
  const lines = [
    ...(key ? ["import os"] : []),
    ...(isJob ? ["import time"] : []),
    "import requests",
    "",
    "http = requests.Session()",
    ...(key ? [`http.headers["Authorization"] = "Bearer " + os.environ["TONEARM_API_KEY"]`] : []),
    `url = ${literal(address(path))}`,
    `reply = http.${method.toLowerCase()}(`,
    "    url,",
    ...Object.entries(groups).flatMap(([name, pairs]) => [`    ${name}={`, ...pairs, "    },"]),
    ")",
    "assert reply.ok, reply.text",
  ];
  if (isJob) {
    lines.push(
      "job = reply.json()",
      `while job["status"] in ("queued", "in_progress"):`,
      "    time.sleep(1)",
      `    job = http.get(f"{url}/{job['id']}").json()`,
      `assert job["status"] == "completed", job["error"]`,
      `reply = http.get(f"{url}/{job['id']}/content")`,
    );
  }
  const save = `with open(${literal(output ?? "")}, "wb") as file:\n    file.write(reply.content)`;
  return [...lines, output ? save : "print(reply.json())"].join("\n");
}

function listing(title, text) {
  const pre = h("pre", { tabIndex: 0, role: "region", "aria-label": title }, text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(pre);
    await navigator.clipboard?.writeText(text); // Plain HTTP has no clipboard.
    copy.textContent = navigator.clipboard ? "Copied" : "Selected";
  });
  return h("div", { class: "listing" }, h("header", {}, h("h3", {}, title), copy), pre);
}

export function showCode(request) {
  return ask(
    "This request as code",
    request.note && h("p", { class: "muted" }, request.note),
    key && h("p", {}, "First set the environment variable TONEARM_API_KEY to this server’s key."),
    listing("curl", curl(request)),
    listing("Python", python(request)),
    row(h("button", {}, "Close")),
  );
}
