// Filters the report's dialogues, and draws a page of them.

const CARDS_A_PAGE = 10;
const dialogues = JSON.parse(byId("dialogues").textContent);
const meanings = JSON.parse(byId("endings").textContent);
let first = 0; // the place of the page's first card, among those that pass the filters

const isSolved = (dialogue) => ["solved at once", "recovered"].includes(dialogue.ending);
const titleOf = (dialogue) => `${dialogue.run} · step ${dialogue.step} · ${dialogue.id}`;

function card(dialogue) {
  const lines = element("dl", {});
  const add = (name, className, ...parts) => {
    lines.append(element("dt", { className: className === "answer" ? "turn" : "" }, name));
    lines.append(element("dd", { className, dir: "auto" }, ...parts));
  };
  add("Context", "context", dialogue.context);
  if (dialogue.question) add("Question", "", dialogue.question);
  dialogue.turns.forEach((turn, index) => {
    add(`Turn ${index + 1} (F1: ${(100 * turn.score).toFixed(0)})`, "answer", turn.text, turn.error ? `\n(${turn.error})` : "");
    const pieces = turn.marks.map(([text, className]) => (className ? element("mark", { className }, text) : text));
    add("Response", "response", ...pieces);
    if (turn.hint) add("Teacher", "teacher", turn.hint);
  });
  const notes = [meanings[dialogue.ending]];
  if (dialogue.leaked) notes.push("A hint leaked the answer.");
  if (dialogue.copies > 1) notes.push(`${dialogue.copies} episodes of this step went the same way.`);
  const badge = element("span", { className: isSolved(dialogue) ? "badge good" : "badge bad" }, dialogue.ending);
  const title = element("h3", {}, badge, " ", titleOf(dialogue));
  return element("article", {}, title, element("p", { className: "note" }, notes.join(" ")), lines);
}

function textOf(dialogue) {
  const response = dialogue.turns[0].marks.map(([text]) => text).join("");
  const turns = dialogue.turns.flatMap((turn) => [turn.text, turn.hint, turn.error]);
  return [dialogue.ending, titleOf(dialogue), dialogue.context, dialogue.question, response, ...turns].join("\n").toLowerCase();
}

function hasEnding(dialogue, ending) {
  if (ending === "failed") return !isSolved(dialogue);
  if (ending === "leaked") return dialogue.leaked;
  return dialogue.ending === ending;
}

function passesFilters(dialogue) {
  const [ending, run, step, search] = ["ending", "run", "step", "search"].map((id) => byId(id).value);
  if (ending && !hasEnding(dialogue, ending)) return false;
  if (run && dialogue.run !== run) return false;
  if (step && dialogue.step !== Number(step)) return false;
  return !search || textOf(dialogue).includes(search.toLowerCase());
}

function showFrom(start) {
  const found = dialogues.filter(passesFilters);
  const end = Math.min(start + CARDS_A_PAGE, found.length);
  first = start;
  byId("list").replaceChildren(...found.slice(start, end).map(card));
  byId("count").textContent = found.length ? `${start + 1} to ${end} of ${found.length}` : "None of the dialogues on this page matches.";
  byId("back").disabled = start === 0;
  byId("next").disabled = end === found.length;
}

function fillOptions(id, values) {
  for (const value of new Set(values)) byId(id).append(new Option(value, value));
}

fillOptions("run", dialogues.map((dialogue) => dialogue.run));
fillOptions("step", dialogues.map((dialogue) => dialogue.step).sort((one, other) => one - other));
byId("filters").oninput = () => showFrom(0);
byId("back").onclick = () => showFrom(first - CARDS_A_PAGE);
byId("next").onclick = () => showFrom(first + CARDS_A_PAGE);
showFrom(0);
