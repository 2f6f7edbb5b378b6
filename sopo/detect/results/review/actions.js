// What the reviewer can do to the open row. Only these actions change a label; reading never does.

// Returns the selected part of the response as [start, end], which may be empty. Null if it lies elsewhere.
function selectedOffsets() {
  const selection = getSelection();
  if (!selection.rangeCount || !selection.getRangeAt(0).intersectsNode(byId("response"))) return null;
  const offsetOf = (node, offset) => {
    const before = document.createRange();
    before.selectNodeContents(byId("response"));
    const side = before.comparePoint(node, offset);
    if (side < 0) return 0;
    if (side === 0) before.setEnd(node, offset);
    return [...before.toString()].length;
  };
  const range = selection.getRangeAt(0);
  return [offsetOf(range.startContainer, range.startOffset), offsetOf(range.endContainer, range.endOffset)];
}

// Returns the selected part of the response without the spaces around it, or null if that leaves nothing.
function selectedSpan() {
  let [start, end] = selectedOffsets() ?? [0, 0];
  const letters = [...byId("response").textContent];
  while (start < end && !letters[start].trim()) start++;
  while (start < end && !letters[end - 1].trim()) end--;
  return start < end ? [start, end] : null;
}

const canBeReviewed = () => openRow() && !isFailed(openRow());

// Asks about selected text that is not marked, since the reviewer may believe that it is. Returns whether it asked.
function asksAboutSelection() {
  const span = selectedSpan();
  if (!span || spansOf(openRow()).some((each) => isSame(each, span))) return false;
  hint("The text that you selected is not marked yet. Press Mark, or clear the selection. ");
  byId("hint").append(element("button", { id: "unselect", onclick: once(clearSelection) }, "Clear selection"));
  return true;
}

function clearSelection() {
  getSelection().removeAllRanges();
  hint("");
}

function moveOn() {
  next();
  if (decisions.size === rows.length) autosave();
}

function accept() {
  if (!canBeReviewed() || asksAboutSelection()) return;
  const row = openRow();
  if (!decisions.has(row.key)) {
    if (isFlagged(row) && !row.found.spans.length) {
      return hint("This flag has no mark. Select the unsupported text and press Mark, or reject the flag.");
    }
    decide(row, "accepted", flagsOf(row));
  }
  moveOn();
}

function reject() {
  if (!canBeReviewed() || asksAboutSelection()) return;
  const row = openRow();
  if (!isFlagged(row) && !spansOf(row).length) {
    return hint("Nothing is flagged here. Accept the row, or mark the text that is unsupported.");
  }
  decide(row, "rejected", []);
  moveOn();
}

// Marks the selection. It takes the place of any marks that it overlaps, which is how a mark is resized.
function mark() {
  if (!canBeReviewed()) return;
  const span = selectedSpan();
  if (!span) return hint("Select some of the response first.");
  const row = openRow();
  const before = spansOf(row).filter(([, end]) => end <= span[0]);
  const after = spansOf(row).filter(([start]) => start >= span[1]);
  decide(row, "corrected", [...before, span, ...after]);
  getSelection().removeAllRanges();
  drawPage(before.length);
  if (document.activeElement === byId("response")) getSelection().collapse(byId("response").querySelector(".current"), 1);
}

function remove(number) {
  if (!canBeReviewed() || !spansOf(openRow())[number]) return;
  const hadFocus = byId("spans").contains(document.activeElement);
  const others = spansOf(openRow()).filter((_, each) => each !== number);
  decide(openRow(), "corrected", others);
  drawPage(number);
  if (hadFocus) (byId("spans").querySelector(".current button") ?? byId("undo")).focus();
}

// Makes the row unreviewed again, with the detector's marks.
function reset() {
  if (!canBeReviewed() || !decisions.has(openRow().key)) return;
  change(new Map([[openRow(), undefined]]));
  drawPage(0);
}

function undo() {
  if (!undoable.length) return hint("There is nothing to undo in this tab. Reset makes any row unreviewed.");
  const { row, isWhole } = undoLast();
  goToRow(row);
  if (!isWhole) hint("Another tab has changed that decision since, so it was not undone.");
}
