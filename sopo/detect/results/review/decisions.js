// The page's rows, and what the reviewer has decided about them.
//
// A decision is { spans, action, time }. `spans` is a list of [start, end], `action` is "accepted",
// "rejected" or "corrected", and `time` is in ISO 8601. Each decision has its own entry in the browser's
// storage, named for a hash of the row's text, so that a page of other data cannot overwrite it.

const { rows, failed, passages, conversations, isSample, kindInWords } = JSON.parse(byId("data").textContent);
const rowByKey = new Map(rows.map((row) => [row.key, row]));
const PREFIX = "sopo-review-1:";

const decisions = new Map(); // by the row's key
const undoable = []; // each entry lists the { row, before, after } of one action

const isFlagged = (row) => row.found.status === "hallucinated";
const isFailed = (row) => row.found.status === "error";
const contextOf = (row) => row.passages.map((number) => passages[number]);
const flagsOf = (row) => row.found.spans.map((span) => [span.start, span.end]);
const spansOf = (row) => decisions.get(row.key)?.spans ?? flagsOf(row);
const cut = (text, start, end) => [...text].slice(start, end).join("");
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

function stateOf(row) {
  if (isFailed(row)) return "not checked";
  return decisions.get(row.key)?.action ?? "not reviewed";
}

// Runs a function on the browser's storage, and warns the reviewer if that is full or forbidden.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
    return undefined;
  }
}

// Earlier releases stored only the spans, in the browser and in files.
const decisionOfSpans = (spans) => ({ spans, action: "reviewed", time: "" });

// Takes up the row's stored decision, which another tab may have changed.
function readDecision(row) {
  const stored = withStorage((storage) => JSON.parse(storage.getItem(PREFIX + row.key)));
  if (stored === null) decisions.delete(row.key);
  else if (Array.isArray(stored)) decisions.set(row.key, decisionOfSpans(stored));
  else if (stored) decisions.set(row.key, stored);
}

// Stores a decision. Without one, the row becomes unreviewed.
function writeDecision(row, decision) {
  if (decision) {
    decisions.set(row.key, decision);
    withStorage((storage) => storage.setItem(PREFIX + row.key, JSON.stringify(decision)));
  } else {
    decisions.delete(row.key);
    withStorage((storage) => storage.removeItem(PREFIX + row.key));
  }
  saveSoon();
}

// Stores the decisions in a Map from rows, as one action that can be undone.
function change(decisionByRow) {
  const changes = [];
  for (const [row, after] of decisionByRow) {
    changes.push({ row, before: decisions.get(row.key), after });
    writeDecision(row, after);
  }
  if (changes.length) undoable.push(changes);
}

function decide(row, action, spans) {
  change(new Map([[row, { spans, action, time: new Date().toISOString() }]]));
}

// Takes back the last action, but not in rows that another tab has changed since.
// Returns the action's first row, and whether all of the action was taken back.
function undoLast() {
  const changes = undoable.pop();
  let isWhole = true;
  for (const { row, before, after } of changes) {
    if (isSame(decisions.get(row.key), after)) writeDecision(row, before);
    else isWhole = false;
  }
  return { row: changes[0].row, isWhole };
}
