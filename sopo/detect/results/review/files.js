// Saves the decisions to a file, and loads them from one.
// A browser's storage can be cleared, so the page also saves without being asked.

const LAST_SAVED = `${PREFIX}saved:${location.pathname}`;
const SAVE_AFTER_MS = 300_000;
const ACTIONS = ["accepted", "rejected", "corrected"];

let saveTimer = null;
let lastSaved = withStorage((storage) => storage.getItem(LAST_SAVED));

const reviewedRows = () => rows.filter((row) => decisions.has(row.key));
const snapshot = () => JSON.stringify(reviewedRows().map((row) => [row.key, spansOf(row)]));
const isUnsaved = () => decisions.size > 0 && snapshot() !== lastSaved;

function labelOf(row) {
  const { spans, action, time } = decisions.get(row.key);
  return {
    ...row.label,
    context: contextOf(row),
    spans: spans.map(([start, end]) => ({ start, end, text: cut(row.label.response, start, end) })),
    reviewer_action: action,
    reviewed_at: time,
  };
}

function download(name) {
  const lines = reviewedRows().map((row) => JSON.stringify(labelOf(row)) + "\n");
  if (!lines.length) return hint("No row has been reviewed yet.");
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  element("a", { href, download: name }).click();
  byId("saved").textContent = `${lines.length.toLocaleString("en")} saved to a file`;
  lastSaved = snapshot();
  withStorage((storage) => storage.setItem(LAST_SAVED, lastSaved));
}

function saveSoon() {
  saveTimer ??= setTimeout(autosave, SAVE_AFTER_MS);
}

// Saves all decisions so far. The file is named for the time, so that an early one cannot pass for the last.
function autosave() {
  clearTimeout(saveTimer);
  saveTimer = null;
  const time = new Date().toISOString().slice(0, 19).replaceAll(":", "");
  if (isUnsaved()) download(`reviewed-${time}.jsonl`);
}

// Whether a line was saved by a review page. A model's labels must not pass for a reviewer's decisions.
function isReviewersLabel(label) {
  const length = [...label.response].length;
  const fits = ({ start, end }) => Number.isInteger(start) && Number.isInteger(end) && 0 <= start && start < end && end <= length;
  return label.labelled_by === "reviewer" && label.spans.every(fits);
}

// Returns the lines of a file, or null unless a review page saved them all.
async function labelsIn(file) {
  try {
    const lines = (await file.text()).split("\n").filter((line) => line.trim());
    const labels = lines.map((line) => JSON.parse(line));
    return labels.every(isReviewersLabel) ? labels : null;
  } catch {
    return null;
  }
}

function decisionIn(label) {
  const spans = label.spans.map((span) => [span.start, span.end]).sort((one, other) => one[0] - other[0]);
  if (!ACTIONS.includes(label.reviewer_action)) return decisionOfSpans(spans);
  return { spans, action: label.reviewer_action, time: String(label.reviewed_at ?? "") };
}

// Takes up the decisions in saved files, and returns a message about them.
// Rows are matched by their text. Where a row has two decisions, the later one counts.
async function loadFiles(files) {
  const textOf = (context, label) => JSON.stringify([[context].flat().join("\n\n"), label.question ?? "", label.response]);
  const rowByText = new Map(rows.map((row) => [textOf(contextOf(row), row.label), row]));
  const loaded = new Map();
  const refused = [];
  const matched = new Set();
  let elsewhere = 0;
  for (const file of [...files].sort((one, other) => other.lastModified - one.lastModified)) {
    const labels = await labelsIn(file);
    if (!labels) refused.push(file.name);
    for (const label of labels ?? []) {
      const row = rowByText.get(textOf(label.context, label));
      if (!row) {
        elsewhere++;
        continue;
      }
      matched.add(row);
      const decision = decisionIn(label);
      const known = loaded.get(row) ?? decisions.get(row.key);
      if (!known || known.time < decision.time) loaded.set(row, decision);
    }
  }
  change(loaded);
  const sentences = [`Loaded ${counted(loaded.size, "decision")}.`];
  const kept = matched.size - loaded.size;
  if (kept) sentences.push(`For ${counted(kept, "row")}, this page already had the same decision or a later one.`);
  if (elsewhere) sentences.push(`This page has no row for ${counted(elsewhere, "other")}, so keep the file.`);
  if (refused.length) sentences.push(`Not saved by a review page: ${refused.join(", ")}.`);
  return sentences.join(" ");
}
