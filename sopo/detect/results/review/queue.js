// The list of rows: its filters, its pages, and which row is open.

const QUEUE_ROWS = 13;
const wideScreen = matchMedia("(min-width: 60.01rem)");
const everyRow = [...rows, ...failed];
const groupFilters = [...document.querySelectorAll("#filters .group")];
const STATE_FILTERS = {
  all: () => true,
  reviewed: (row) => decisions.has(row.key),
  flagged: isFlagged,
  "found clean": (row) => row.found.status === "clean",
};
const STATE_SIGNS = { "not reviewed": "", "not checked": "!", rejected: "✕", corrected: "✎" };

// The rows that passed the filters when those were set. A row that is then decided stays, so Back finds it.
let shown = everyRow;
let place = 0; // of the open row in `shown`

const openRow = () => shown[place];

function fillFilters() {
  groupFilters.forEach((select, column) => {
    const values = new Set(everyRow.flatMap((row) => Object.keys(row.groups[column])));
    for (const value of [...values].sort()) select.append(new Option(value, value));
  });
}

function holds(row, words) {
  const { question, response, conversation_id } = row.label;
  const texts = [...row.ids, response, question, conversation_id, row.found.error, ...contextOf(row)];
  return texts.some((text) => text?.toLowerCase().includes(words));
}

function applyFilters() {
  const state = byId("state-filter").value;
  const hasState = STATE_FILTERS[state] ?? ((row) => stateOf(row) === state);
  const isInGroups = (row) => groupFilters.every((select, column) => !select.value || Object.hasOwn(row.groups[column], select.value));
  const words = byId("search").value.trim().toLowerCase();
  const wasOpen = openRow();
  shown = everyRow.filter((row) => hasState(row) && isInGroups(row) && (!words || holds(row, words)));
  go(shown.indexOf(wasOpen));
}

function go(wanted) {
  place = Math.max(Math.min(wanted, shown.length - 1), 0);
  if (selectedSpan()) getSelection().removeAllRanges();
  byId("response").blur();
  drawPage(0);
  if (byId("row").getBoundingClientRect().top < 0) byId("row").scrollIntoView();
}

// Opens a row, and clears the filters if they hide it.
function goToRow(row) {
  if (!shown.includes(row)) {
    byId("filters").reset();
    shown = everyRow;
  }
  go(shown.indexOf(row));
}

function next() {
  const wasLast = place === shown.length - 1;
  go(place + 1);
  if (rows.length && decisions.size === rows.length) hint("Every row has been reviewed.");
  else if (wasLast) hint(`That was the last row of the list. Still to review: ${counted(rows.length - decisions.size, "row")}.`);
}

function nextUnreviewed(from) {
  const found = [...shown.slice(from), ...shown.slice(0, from)].find((row) => stateOf(row) === "not reviewed");
  go(found ? shown.indexOf(found) : place);
  if (!found && rows.length) hint("Every row of the list has been reviewed.");
}

function turnPage(pages) {
  go(place - (place % QUEUE_ROWS) + pages * QUEUE_ROWS);
}

// Folds the list away on a narrow screen. A wide one always shows it.
function foldList() {
  byId("finder").open = wideScreen.matches;
}

// Draws the page of the list that holds the open row, so a long list costs no more than a short one.
function drawQueue() {
  const first = place - (place % QUEUE_ROWS);
  byId("queue").replaceChildren(...shown.slice(first, first + QUEUE_ROWS).map(queueItem));
  reveal(byId("queue").querySelector("[aria-current]"), byId("finder"));
  byId("rank").value = shown.length ? place + 1 : "";
  byId("count").textContent = shown.length.toLocaleString("en");
  byId("earlier").disabled = first === 0;
  byId("later").disabled = first + QUEUE_ROWS >= shown.length;
}

function queueItem(row) {
  const { status, score } = row.found;
  const word = { clean: "clean", hallucinated: "flag", error: "failed" }[status];
  const onclick = () => {
    foldList();
    goToRow(row);
  };
  return element(
    "li",
    { onclick, ariaCurrent: row === openRow() ? "true" : null },
    element("span", { title: stateOf(row) }, STATE_SIGNS[stateOf(row)] ?? "✓"),
    element("span", { className: status }, score?.toFixed(2) ?? word),
    element("span", { dir: "auto" }, cut((row.label.response || row.label.id).slice(0, 200), 0, 80)),
  );
}
