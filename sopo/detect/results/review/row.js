// Draws the open row: its response and marks, its context, and its place in a conversation.

const VERDICTS = { hallucinated: "Flagged", clean: "Found clean", error: "The detector gave no verdict" };
const STATE_STYLES = { "not reviewed": "badge", "not checked": "badge warning" };

let outlined = 0; // the number of the mark that is outlined, and whose evidence is shown

function hint(text) {
  byId("hint").textContent = text;
}

// Sets an element's text, and hides the part of the page around it while there is none.
function showText(id, text, around = id) {
  byId(id).textContent = text ?? "";
  byId(around).hidden = !text;
}

// Scrolls a box, and not the page, until an element in it can be seen.
function reveal(node, box) {
  if (!node) return;
  const inner = node.getBoundingClientRect();
  const outer = box.getBoundingClientRect();
  if (inner.top < outer.top || inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - outer.height / 3;
}

function drawPage(markNumber = outlined) {
  const row = openRow();
  hint("");
  byId("row").hidden = !row;
  byId("nothing").hidden = Boolean(row);
  byId("progress").textContent = `${decisions.size.toLocaleString("en")} of ${rows.length.toLocaleString("en")} reviewed`;
  byId("meter").value = decisions.size;
  drawQueue();
  if (!row) return;
  drawHeading(row);
  drawConversation(row);
  drawResponse(row);
  drawActions(row);
  outline(Math.max(Math.min(markNumber, spansOf(row).length - 1), 0));
}

function drawHeading(row) {
  const { status, score } = row.found;
  byId("state").textContent = stateOf(row);
  byId("state").className = STATE_STYLES[stateOf(row)] ?? "badge good";
  byId("verdict").textContent = VERDICTS[status] + (score === undefined ? "" : `, score ${score.toFixed(2)}`);
  const groups = row.groups.map((values) => Object.keys(values).slice(0, 3).join(", "));
  byId("about").textContent = [`id ${row.label.id}`, row.place, ...groups].join(" · ");
}

// Names a chat's turn. A plain row can belong to a conversation too, but has no number in it.
function turnName({ turn, choice }) {
  if (!turn) return "Reply";
  return choice ? `Turn ${turn}, choice ${choice}` : `Turn ${turn}`;
}

function drawConversation(row) {
  const { conversation_id, turn, choice } = row.label;
  byId("conversation").hidden = !conversation_id;
  if (!conversation_id) return;
  const turns = conversations.find((each) => each.id === conversation_id)?.turns ?? [];
  // A sample may lack a conversation's last turns, and then its length is unknown.
  const length = turn && !choice && !isSample ? turns.at(-1)?.turn : null;
  const name = length ? `Turn ${turn} of ${length}` : turnName(row.label);
  byId("turn").textContent = `${name} in conversation ${conversation_id}`;
  const isOpen = (each) => each.id === row.ids[0] && each.key === (row.key ?? null);
  byId("turns").replaceChildren(...turns.map((each) => turnItem(each, isOpen(each))));
  byId("turns").hidden = !turns.length;
  reveal(byId("turns").querySelector("[aria-current]"), byId("turns"));
}

function turnItem(turn, isOpen) {
  const row = rowByKey.get(turn.key);
  const verdict = { hallucinated: "flagged", clean: "found clean", error: "not checked" }[turn.status];
  return element(
    "li",
    { ariaCurrent: isOpen ? "true" : null },
    element("button", { disabled: !row, onclick: () => goToRow(row) }, turnName(turn)),
    element(
      "div",
      {},
      element("p", { className: "asked", dir: "auto" }, turn.question),
      element("p", { dir: "auto" }, turn.response, " ", element("span", { className: turn.status }, verdict)),
    ),
  );
}

function drawResponse(row) {
  const { label, found } = row;
  const spans = spansOf(row);
  showText("question", label.question, "asked");
  showText("failure", found.error);
  byId("response-title").hidden = byId("response").hidden = !label.response;
  byId("how-to-mark").hidden = isFailed(row);
  const marks = spans.map(([start, end]) => ({ start, end, className: "flagged" }));
  byId("response").replaceChildren(...marked(label.response, marks));
  if (!spans.length) byId("response").scrollTop = 0;
  byId("spans").replaceChildren(...spans.map((span, number) => spanItem(row, span, number)));
  const gone = found.spans.filter((flag) => !spans.some((span) => isSame(span, [flag.start, flag.end])));
  const quotes = gone.map((flag) => `“${flag.text}”`).join(", ");
  showText("gone", quotes && `The detector had marked ${quotes}. Reset brings that back.`);
  showText("unlocated", found.unlocated.map((quote) => `Flagged, but not in the response: ${quote}`).join("\n"));
  showText("reasoning", found.reasoning, "reasons");
}

// Returns the detector's flag that overlaps a mark, if there is one.
const flagUnder = (row, [start, end]) => row.found.spans.find((flag) => flag.start < end && start < flag.end);

function spanItem(row, span, number) {
  const flag = flagUnder(row, span);
  const isDetectors = flag && isSame(span, [flag.start, flag.end]);
  const text = cut(row.label.response, ...span);
  const item = element(
    "li",
    { onclick: (event) => event.target.matches("button") || outline(number) },
    element("span", { className: "quote", dir: "auto" }, text),
    element("span", { className: "note" }, isDetectors ? (flag.score?.toFixed(2) ?? "") : "yours"),
    element("button", { ariaLabel: `Remove ${text}`, onclick: once(() => remove(number)) }, "Remove"),
  );
  item.lastChild.addEventListener("keyup", () => outline(number));
  if (isDetectors && flag.kind) item.append(element("p", { className: "kind note" }, kindInWords[flag.kind]));
  if (flag?.evidence) item.append(element("p", { className: "closest note", dir: "auto" }, `Closest in the context: ${flag.evidence}`));
  return item;
}

function drawActions(row) {
  const isDecided = decisions.has(row.key);
  let acceptance = "Accept marks";
  if (isDecided) acceptance = "Keep decision";
  else if (!isFlagged(row)) acceptance = "Accept as faithful";
  byId("acceptance").textContent = acceptance;
  for (const id of ["accept", "reject", "mark"]) byId(id).hidden = isFailed(row);
  // A disabled button would lose the focus, so these only look it.
  byId("reset").ariaDisabled = String(!isDecided);
  byId("undo").ariaDisabled = String(!undoable.length);
}

// Outlines one mark, and brings it and its evidence into view.
function outline(number) {
  outlined = number;
  for (const list of [byId("response"), byId("spans")]) {
    [...list.children].forEach((child, each) => child.classList.toggle("current", each === number));
    if (!selectedSpan()) reveal(list.children[number], list);
  }
  drawContext(openRow());
}

function drawContext(row) {
  const evidence = spansOf(row).map((span) => flagUnder(row, span)?.evidence);
  const paragraphs = contextOf(row).map((passage) => {
    const marks = [];
    for (const sentence of new Set(evidence)) {
      if (!sentence || !passage.includes(sentence)) continue;
      const start = [...passage.slice(0, passage.indexOf(sentence))].length;
      const className = sentence === evidence[outlined] ? "evidence current" : "evidence";
      marks.push({ start, end: start + [...sentence].length, className });
    }
    marks.sort((one, other) => one.start - other.start);
    return element("p", { dir: "auto" }, ...(marks.length ? marked(passage, marks) : [passage]));
  });
  const box = byId("context");
  box.replaceChildren(...paragraphs);
  byId("source").hidden = !paragraphs.length;
  byId("highlighted").hidden = !box.querySelector("mark");
  box.scrollTop = row.label.turn ? box.scrollHeight : 0; // a turn's own passages come last
  reveal(box.querySelector(".current"), box);
}
