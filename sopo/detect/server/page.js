// Text from the user and the model only ever becomes text nodes.
const byId = (id) => document.getElementById(id);
const VERDICTS = { clean: "Clean: nothing unsupported was found", hallucinated: "Hallucinated", error: "Not checked" };

function element(tag, children, properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function marked(response, spans) {
  const characters = Array.from(response); // offsets count code points
  const parts = [];
  let done = 0;
  for (const { start, end, text, agreement } of spans) {
    const title = `agreement ${Math.round(100 * agreement)}%`;
    parts.push(characters.slice(done, start).join(""), element("mark", [text], { className: "flagged", title }));
    done = end;
  }
  return [...parts, characters.slice(done).join("")];
}

function show(verdict, lines) {
  byId("result").hidden = false;
  byId("verdict").textContent = verdict;
  byId("details").replaceChildren(
    ...lines.flatMap(([name, parts]) => [element("dt", [name]), element("dd", parts, { className: name, dir: "auto" })]),
  );
}

async function check() {
  const row = Object.fromEntries(["context", "question", "response"].map((id) => [id, byId(id).value]));
  const headers = { "Content-Type": "application/json" };
  if (byId("key")) headers.Authorization = `Bearer ${byId("key").value.trim()}`;
  const reply = await fetch("detect", { method: "POST", headers, body: JSON.stringify(row) });
  const found = await reply.json();
  if (!reply.ok) throw new Error(found.detail);
  const lines = found.error ? [["error", [found.error]]] : [["response", marked(row.response, found.spans)]];
  if (found.score !== undefined) lines.push(["score", [found.score.toFixed(2)]]);
  for (const text of new Set(found.spans.map((span) => span.evidence))) if (text) lines.push(["closest in context", [text]]);
  for (const quote of found.unlocated) lines.push(["quote not found", [quote]]);
  if (found.reasoning) lines.push([found.error ? "model's output" : "reasoning", [found.reasoning]]);
  show(VERDICTS[found.status], lines);
}

byId("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  byId("check").disabled = true;
  show("Checking…", []);
  await check().catch((error) => show(VERDICTS.error, [["error", [error.message]]]));
  byId("check").disabled = false;
  byId("result").scrollIntoView({ block: "nearest" });
});
