"use strict";
// Offsets count code points, as Python does. The DOM counts UTF-16 units, so text is cut as an array.
const $ = (id) => document.getElementById(id);
const { rows, contexts } = JSON.parse($("data").textContent);
const PREFIX = "sopo-review-1:";
const SAVED = `${PREFIX}saved:${location.pathname}`;
const QUEUE_ROWS = 20;
const SAVE_EVERY_MS = 300_000;

const decisions = new Map(); // a row's key -> its spans, as [start, end]
const changes = []; // [index, the decision before], to undo
let index = 0;
let current = 0; // the outlined span
let timer = null; // for the next saving

// Storage. Each row has its own entry, named for its text, so other pages and tabs cannot overwrite it.

function load(key) {
  let spans = null;
  try {
    spans = JSON.parse(localStorage.getItem(PREFIX + key));
  } catch {
    $("unsaved").hidden = false;
  }
  if (Array.isArray(spans)) decisions.set(key, spans);
  else decisions.delete(key);
}

function save(key, spans) {
  if (spans) decisions.set(key, spans);
  else decisions.delete(key);
  try {
    if (spans) localStorage.setItem(PREFIX + key, JSON.stringify(spans));
    else localStorage.removeItem(PREFIX + key);
  } catch {
    $("unsaved").hidden = false;
  }
  timer ??= setTimeout(autosave, SAVE_EVERY_MS);
}

// Files. The browser's storage can be cleared, so the page is never left with a decision that no file holds.

let saved = null; // the decisions in the last file
const snapshot = () => JSON.stringify(rows.filter(({ key }) => decisions.has(key)).map(({ key }) => [key, decisions.get(key)]));

function isUnsaved() {
  try {
    saved ??= localStorage.getItem(SAVED);
  } catch {
    $("unsaved").hidden = false;
  }
  return decisions.size > 0 && snapshot() !== saved;
}

function download(name = "reviewed.jsonl") {
  const lines = rows
    .filter((row) => decisions.has(row.key))
    .map(({ key, label }) => {
      const spans = decisions.get(key).map(([start, end]) => ({ start, end, text: cut(label.response, start, end) }));
      return JSON.stringify({ ...label, context: contexts[label.source_id], spans }) + "\n";
    });
  if (!lines.length) return hint("No row has been reviewed yet.");
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  element("a", { href, download: name }).click();
  $("saved").textContent = `${lines.length.toLocaleString("en")} saved to a file`;
  saved = snapshot();
  try {
    localStorage.setItem(SAVED, saved);
  } catch {
    $("unsaved").hidden = false;
  }
}

// Each file holds all the decisions so far. It is named for its time, so that an early one cannot pass for the last.
function autosave() {
  clearTimeout(timer);
  timer = null;
  if (isUnsaved()) download(`reviewed-${new Date().toISOString().slice(0, 19).replaceAll(":", "")}.jsonl`);
}

// Takes up the decisions in saved files, the newest first, for the rows that have none here.
async function restore(files) {
  const textOf = (label) => JSON.stringify([label.source_id, label.question, label.response]);
  const keys = new Map(rows.map((row) => [textOf(row.label), row.key]));
  const [before, unread] = [decisions.size, []];
  for (const file of [...files].sort((one, other) => other.lastModified - one.lastModified)) {
    const labels = labelsIn(await file.text());
    if (!labels) unread.push(file.name);
    for (const label of labels ?? []) {
      const key = keys.get(textOf(label));
      if (key && !decisions.has(key)) save(key, label.spans.map((span) => [span.start, span.end]));
    }
  }
  nextUnreviewed(0);
  const faults = unread.length ? ` Not saved by a review page: ${unread.join(", ")}.` : "";
  hint(`Decisions loaded: ${decisions.size - before}.${faults}`);
}

// Null unless every line is a reviewer's. A model's labels must not pass for decisions.
function labelsIn(text) {
  try {
    const labels = text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
    return labels.every((label) => label.labelled_by === "reviewer" && Array.isArray(label.spans)) ? labels : null;
  } catch {
    return null;
  }
}

// Decisions

const flagsOf = (row) => row.found.spans.map((span) => [span.start, span.end]);
const spansOf = (row) => decisions.get(row.key) ?? flagsOf(row);
const cut = (text, start, end) => [...text].slice(start, end).join("");

function stateOf(row) {
  const spans = decisions.get(row.key);
  if (!spans) return "not reviewed";
  if (!spans.length && row.found.status !== "clean") return "rejected";
  return String(spans) === String(flagsOf(row)) ? "accepted" : "corrected";
}

function decide(spans) {
  changes.push([index, decisions.get(rows[index].key)]);
  save(rows[index].key, spans);
}

function accept() {
  const row = rows[index];
  if (!decisions.has(row.key) && row.found.status !== "clean" && !row.found.spans.length) {
    return hint("This flag has no mark. Select the unsupported text, or reject the flag.");
  }
  decide(spansOf(row));
  next();
}

function reject() {
  const row = rows[index];
  if (row.found.status === "clean" && !spansOf(row).length) {
    return hint("Nothing is flagged here. Accept it, or select the text that is unsupported.");
  }
  decide([]);
  next();
}

function mark() {
  let [start, end] = selected() ?? [0, 0];
  const letters = [...rows[index].label.response];
  while (start < end && !letters[start].trim()) start++;
  while (start < end && !letters[end - 1].trim()) end--;
  if (start === end) return hint("Select some of the response first.");
  // The selection takes the place of the marks that it overlaps, which is how one is resized.
  const others = spansOf(rows[index]).filter((span) => span[1] <= start || span[0] >= end);
  current = others.filter((span) => span[0] < start).length;
  decide([...others.slice(0, current), [start, end], ...others.slice(current)]);
  render();
  if (document.activeElement === $("response")) {
    const added = $("response").querySelector(".current");
    getSelection().collapse(added, 1);
  }
}

function remove(number) {
  if (!spansOf(rows[index])[number]) return;
  decide(spansOf(rows[index]).filter((_, each) => each !== number));
  current = 0;
  render();
}

function undo() {
  if (!changes.length) return;
  const [changed, before] = changes.pop();
  save(rows[changed].key, before);
  go(changed);
}

// Moving

function go(wanted) {
  index = Math.min(Math.max(wanted, 0), rows.length - 1);
  current = 0;
  $("response").blur();
  getSelection().removeAllRanges();
  render();
  if ($("row").getBoundingClientRect().top < 0) $("row").scrollIntoView();
}

function next() {
  const isLast = index === rows.length - 1;
  go(index + 1);
  if (isLast) hint(`That was the last row. Not reviewed: ${rows.length - decisions.size}.`);
  if (decisions.size === rows.length) autosave();
}

function nextUnreviewed(from = index + 1) {
  const found = [...rows.slice(from), ...rows.slice(0, from)].find((row) => !decisions.has(row.key));
  go(found ? rows.indexOf(found) : index);
  if (!found) hint("Every row has been reviewed.");
}

// The selection's part of the response, or null if it lies elsewhere.
function selected() {
  const selection = getSelection();
  if (!selection.rangeCount || !selection.getRangeAt(0).intersectsNode($("response"))) return null;
  const range = selection.getRangeAt(0);
  const offset = (node, at) => {
    const before = document.createRange();
    before.selectNodeContents($("response"));
    const side = before.comparePoint(node, at);
    if (side === 0) before.setEnd(node, at);
    return side < 0 ? 0 : [...before.toString()].length;
  };
  return [offset(range.startContainer, range.startOffset), offset(range.endContainer, range.endOffset)];
}

// Drawing. Users' text only ever becomes text nodes.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function hint(text) {
  $("hint").textContent = text;
}

// `letters` is a string or an array, and each mark is [start, end, class] in its units, in order.
function marked(letters, marks) {
  const text = (start, end) => [...letters.slice(start, end)].join("");
  const parts = [];
  let done = 0;
  for (const [start, end, className] of marks) {
    if (start < done) continue;
    parts.push(text(done, start), element("mark", { className }, text(start, end)));
    done = end;
  }
  return [...parts, text(done)];
}

const flagUnder = (row, [start, end]) => row.found.spans.find((flag) => flag.start < end && start < flag.end);

function render() {
  const row = rows[index];
  const { label, found } = row;
  const spans = spansOf(row);
  const score = found.score === undefined ? "" : `, score ${found.score.toFixed(2)}`;
  $("state").textContent = stateOf(row);
  $("state").className = decisions.has(row.key) ? "done" : "";
  $("about").textContent = `${found.status === "clean" ? "found clean" : "flagged"}${score} · id ${label.id} · ${row.place}`;
  $("question").textContent = label.question;
  $("asked").hidden = !label.question;
  $("response").replaceChildren(...marked([...label.response], spans.map((span) => [...span, "flagged"])));
  $("spans").replaceChildren(...spans.map((span, number) => spanItem(row, span, number)));
  $("unlocated").textContent = found.unlocated.map((quote) => `Flagged, but not in the response: ${quote}`).join("\n");
  $("reasoning").textContent = found.reasoning;
  $("reasons").hidden = !found.reasoning;
  $("undo").disabled = !changes.length;
  $("progress").textContent = `${decisions.size.toLocaleString("en")} of ${rows.length.toLocaleString("en")} reviewed`;
  $("rank").value = index + 1;
  hint("");
  renderQueue();
  outline(current);
}

function spanItem(row, span, number) {
  const flag = flagUnder(row, span);
  const isOwn = flag?.start !== span[0] || flag?.end !== span[1];
  const text = cut(row.label.response, ...span);
  return element(
    "li",
    {},
    element("span", { dir: "auto", onclick: () => outline(number) }, text),
    element("span", { className: "note" }, isOwn ? "yours" : (flag.score?.toFixed(2) ?? "")),
    element("button", { ariaLabel: `Remove ${text}`, onclick: () => remove(number), onfocus: () => outline(number) }, "Remove"),
  );
}

// Only a page of the queue is drawn, so the number of rows costs nothing.
function renderQueue() {
  const first = index - (index % QUEUE_ROWS);
  const items = rows.slice(first, first + QUEUE_ROWS).map((row, number) => {
    const { status, score } = row.found;
    return element(
      "li",
      { onclick: () => go(first + number), ariaCurrent: first + number === index ? "true" : null },
      element("span", {}, decisions.has(row.key) ? "✓" : ""),
      element("span", { className: status }, score?.toFixed(2) ?? (status === "clean" ? "clean" : "flag")),
      element("span", { dir: "auto" }, cut(row.label.response.slice(0, 200), 0, 80)),
    );
  });
  $("queue").replaceChildren(...items);
}

// Outlines one span, and brings its evidence into view.
function outline(number) {
  current = number;
  for (const list of [$("response"), $("spans")]) {
    [...list.children].forEach((child, each) => child.classList.toggle("current", each === number));
  }
  const row = rows[index];
  const closest = flagUnder(row, spansOf(row)[number] ?? [0, 0])?.evidence;
  const evidence = [...new Set(row.found.spans.map((flag) => flag.evidence).filter(Boolean))];
  const passages = contexts[row.label.source_id].map((passage) => {
    const marks = evidence
      .map((text) => [passage.indexOf(text), text])
      .filter(([start]) => start >= 0)
      .map(([start, text]) => [start, start + text.length, text === closest ? "current" : ""]);
    return element("p", { dir: "auto" }, ...marked(passage, marks.sort((one, other) => one[0] - other[0])));
  });
  $("context").replaceChildren(...passages);
  const shown = $("context").querySelector(".current") ?? $("context").querySelector("mark");
  $("context").scrollTop = shown ? shown.offsetTop - $("context").clientHeight / 3 : 0;
}

// Events

const previous = () => go(index - 1);
const BUTTONS = { accept, reject, mark, undo, previous, next, download: () => download(), load: () => $("files").click() };
const KEYS = {
  a: accept,
  r: reject,
  m: mark,
  u: undo,
  k: previous,
  j: next,
  d: download,
  n: () => nextUnreviewed(),
  x: () => remove(current),
  e: () => $("response").focus(),
  escape: () => document.activeElement.blur(),
};

function listen() {
  for (const [id, action] of Object.entries(BUTTONS)) {
    $(id).onclick = action;
    $(id).onmousedown = (event) => event.preventDefault(); // which would drop the selection
  }
  $("rank").onchange = () => go((parseInt($("rank").value) || 1) - 1);
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, key)) return;
    event.preventDefault();
    if (!event.repeat || "jk".includes(key)) KEYS[key](); // a held key must not decide unread rows
  });
  // The response is editable only so that it has a cursor.
  $("response").addEventListener("beforeinput", (event) => event.preventDefault());
  $("response").addEventListener("input", render);
  $("response").addEventListener("pointerdown", (event) => {
    if (event.pointerType !== "mouse" || event.button) return; // a finger adjusts its selection, then taps Mark
    addEventListener("pointerup", () => setTimeout(() => getSelection().isCollapsed || mark()), { once: true });
  });
  document.addEventListener("selectionchange", () => {
    const [start, end] = selected() ?? [];
    const number = spansOf(rows[index]).findIndex((span) => span[0] <= start && end <= span[1]);
    if (number >= 0 && number !== current) outline(number);
  });
  addEventListener("storage", (event) => {
    const row = rows.find((each) => PREFIX + each.key === event.key); // decided in another tab
    if (!row) return;
    load(row.key);
    render();
  });
  $("files").onchange = () => restore($("files").files).then(() => ($("files").value = ""));
  document.addEventListener("visibilitychange", () => document.hidden && autosave());
  addEventListener("beforeunload", (event) => {
    if (!isUnsaved()) return;
    autosave();
    event.preventDefault(); // the browser's question gives the download time to finish
  });
}

$("download").hidden = $("load").hidden = $("review").hidden = !rows.length;
if (rows.length) {
  rows.forEach((row) => load(row.key));
  listen();
  nextUnreviewed(0);
}
