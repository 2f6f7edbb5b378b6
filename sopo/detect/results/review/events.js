// Connects keys, buttons and the browser's events to the actions, and opens the first row.

const DOUBLE_CLICK_MS = 500;
const DOUBLE_CLICK_PIXELS = 25;
const KEYS = {
  a: accept,
  r: reject,
  m: mark,
  x: () => remove(outlined),
  c: reset,
  u: undo,
  j: next,
  k: () => go(place - 1),
  n: () => nextUnreviewed(place + 1),
  e: () => byId("response").focus(),
  d: () => download("reviewed.jsonl"),
};
const BUTTONS = {
  accept: once(accept),
  reject: once(reject),
  mark: once(mark),
  reset,
  undo,
  next,
  previous: KEYS.k,
  download: KEYS.d,
  earlier: () => turnPage(-1),
  later: () => turnPage(1),
  load: () => byId("files").click(),
};

let lastClick = { x: 0, y: 0, time: 0 };

// Makes a click handler that ignores the second half of a double click or tap, which would decide the next row.
// Some touch screens count every tap as a first one, so the time and place are checked too.
// A key's click has no count.
function once(action) {
  return (event) => {
    if (event.detail > 0) {
      const click = { x: event.clientX, y: event.clientY, time: Date.now() };
      const isSoon = Math.abs(click.time - lastClick.time) < DOUBLE_CLICK_MS;
      const isNear = Math.hypot(click.x - lastClick.x, click.y - lastClick.y) < DOUBLE_CLICK_PIXELS;
      if (event.detail > 1 || (isSoon && isNear)) return;
      lastClick = click;
    }
    action();
  };
}

// Returns the key's Latin letter. Under a layout with other letters, that is the one at the key's position.
function letterOf(event) {
  if (/^[a-z]$/i.test(event.key)) return event.key.toLowerCase();
  const isOtherLetter = /^[\p{L}\p{M}]{1,2}$/u.test(event.key) && event.code.startsWith("Key");
  return isOtherLetter ? event.code.slice(3).toLowerCase() : "";
}

function onKey(event) {
  if (event.key === "Escape") {
    clearSelection();
    document.activeElement.blur();
    return;
  }
  if (event.target.matches("input, select, textarea")) return;
  const letter = letterOf(event);
  // A key that is held down may move through the rows, but must not decide any that are unread.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  let action = KEYS[letter];
  if (event.ctrlKey || event.metaKey) action = letter === "z" && !event.shiftKey ? undo : undefined;
  if (!action || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || letter === "j" || letter === "k") action();
}

// Outlines the mark in which the cursor or the selection lies.
function onSelection() {
  const offsets = selectedOffsets();
  if (!offsets || !openRow()) return;
  const number = spansOf(openRow()).findIndex(([start, end]) => start <= offsets[0] && offsets[1] <= end);
  if (number >= 0 && number !== outlined) outline(number);
}

// Takes up a decision that was made in another tab.
function onStorage(event) {
  const row = event.key?.startsWith(PREFIX) && rowByKey.get(event.key.slice(PREFIX.length));
  if (!row) return;
  readDecision(row);
  drawPage();
}

async function onFiles() {
  const message = await loadFiles(byId("files").files);
  byId("files").value = "";
  nextUnreviewed(0);
  showText("loaded", message);
}

function onLeaving(event) {
  if (!isUnsaved()) return;
  autosave();
  event.preventDefault(); // the browser's question gives the download time to finish
}

// Reads the stored decisions again when the browser brings the page back from its history.
function onReturn(event) {
  if (!event.persisted) return;
  rows.forEach(readDecision);
  drawPage();
}

function listen() {
  for (const [id, action] of Object.entries(BUTTONS)) {
    byId(id).onclick = action;
    byId(id).onmousedown = (event) => event.preventDefault(); // or else the selection would be dropped
  }
  byId("filters").oninput = applyFilters;
  byId("filters").onsubmit = (event) => event.preventDefault();
  byId("rank").onchange = () => go((parseInt(byId("rank").value) || place + 1) - 1);
  byId("files").onchange = onFiles;
  byId("conversation").ontoggle = () => reveal(byId("turns").querySelector("[aria-current]"), byId("turns"));
  // The response is editable only so that it has a cursor.
  byId("response").addEventListener("beforeinput", (event) => event.preventDefault());
  byId("response").addEventListener("input", () => drawPage());
  document.addEventListener("selectionchange", onSelection);
  document.addEventListener("visibilitychange", () => document.hidden && autosave());
  addEventListener("keydown", onKey);
  addEventListener("storage", onStorage);
  addEventListener("pageshow", onReturn);
  addEventListener("beforeunload", onLeaving);
  wideScreen.onchange = foldList;
  foldList();
}

byId("review").hidden = !everyRow.length;
byId("work").hidden = !rows.length;
rows.forEach(readDecision);
fillFilters();
listen();
nextUnreviewed(0);
