// Text from runs only ever becomes text nodes.
const PAGE = 10;
const byId = (id) => document.getElementById(id);
const dialogues = JSON.parse(byId("dialogues").textContent);
let first = 0;

function element(tag, children, className = "") {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function card(dialogue) {
  const lines = [];
  const add = (name, parts, className) => lines.push(element("dt", [name]), element("dd", parts, className));
  add("context", [dialogue.context]);
  if (dialogue.question) add("question", [dialogue.question]);
  dialogue.turns.forEach((turn, index) => {
    add(`turn ${index + 1}, F1 ${turn.score.toFixed(2)}`, [turn.text, turn.error ? `\n(${turn.error})` : ""]);
    add("response", turn.marks.map(([text, kind]) => (kind ? element("mark", [text], kind) : text)));
    if (turn.hint) add("teacher", [turn.hint], "teacher");
  });
  const outcome = dialogue.kinds.join(", ") + (dialogue.ending === "solved" ? "" : ` (${dialogue.ending})`);
  const title = `${dialogue.run} · step ${dialogue.step} · ${dialogue.id} · ${outcome}`;
  return element("article", [element("h3", [title]), element("dl", lines)]);
}

function textOf(dialogue) {
  const turns = dialogue.turns.flatMap((turn) => [turn.text, turn.hint, turn.marks.map(([text]) => text).join("")]);
  return [dialogue.id, dialogue.context, dialogue.question, ...turns].join("\n").toLowerCase();
}

function show(start) {
  const [kind, run, search] = ["kind", "run", "search"].map((id) => byId(id).value);
  const found = dialogues.filter(
    (d) => (!kind || d.kinds.includes(kind)) && (!run || d.run === run) && (!search || textOf(d).includes(search.toLowerCase())),
  );
  first = start;
  const last = Math.min(first + PAGE, found.length);
  byId("list").replaceChildren(...found.slice(first, last).map(card));
  byId("count").textContent = found.length ? `${first + 1} to ${last} of ${found.length}` : "none in this sample";
  byId("back").disabled = first === 0;
  byId("next").disabled = last === found.length;
}

for (const run of new Set(dialogues.map((d) => d.run))) byId("run").append(new Option(run, run));
for (const id of ["kind", "run", "search"]) byId(id).addEventListener("input", () => show(0));
byId("back").addEventListener("click", () => show(first - PAGE));
byId("next").addEventListener("click", () => show(first + PAGE));
show(0);
