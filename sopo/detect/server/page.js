// The page on which a person checks one response, or one conversation.

const THRESHOLD = Number(byId("result").dataset.threshold);
const KIND_IN_WORDS = JSON.parse(byId("kinds").textContent);
const OPENING = [byId("finding").textContent, byId("advice").textContent];

const STATUSES = {
  clean: { tone: "good", name: "✓ Nothing flagged" },
  hallucinated: { tone: "bad", name: "✗ Flagged" },
  error: { tone: "warning", name: "? Not checked" },
};

// What to say when the server refuses a request, by its HTTP status.
const REFUSALS = {
  401: "The API key is wrong. Enter the value of SOPO_API_KEY that the server was started with.",
  403: "The server answers only to this machine's own name. Open this page at http://localhost and its port.",
  408: "The text took too long to reach the server. Check your connection, and try again.",
  413: "The text is more than the server takes at once. Shorten it, and try again.",
  429: "The server is busy. Try again in a moment.",
  502: "The server cannot use its model. Tell whoever runs the server.",
};

// What to say when the server could not check a response, by the kind of failure.
const FAILURES = {
  no_context: "There is no context to check the response against. Add the passages that the model was given.",
  too_long: "The text is too long for the model. Shorten it, and try again.",
  request: "The model did not answer. Try again, and tell whoever runs the server if it goes on.",
  unparsable: "The model's answer could not be understood. Try again.",
};

// A failure whose message is written for the person at the page.
class Problem extends Error {}

let pending = null; // the AbortController of the request that is under way

// ---- Asking the server

function readRequest() {
  if (byId("key") && !/^[ -~]+$/.test(byId("key").value.trim())) {
    throw new Problem("Enter the API key. It is the value of SOPO_API_KEY that the server was started with.");
  }
  if (byId("chat").checked) return readConversation();
  const row = { context: byId("context").value, question: byId("question").value, response: byId("response").value };
  if (!row.context.trim()) throw new Problem("The context is empty. Paste the passages that the model was given.");
  if (!row.response.trim()) throw new Problem("The response is empty. Paste the text that you want checked.");
  return row;
}

function readConversation() {
  const advice = 'Paste a JSON list of messages, each like {"role": "user", "content": "Hello"}.';
  let pasted;
  try {
    pasted = JSON.parse(byId("messages").value);
  } catch {
    throw new Problem(`The messages are not valid JSON. ${advice}`);
  }
  const row = Array.isArray(pasted) ? { messages: pasted } : pasted;
  if (!Array.isArray(row?.messages) || !row.messages.length) throw new Problem(`There are no messages. ${advice}`);
  return row;
}

// Returns a result for each turn, each with the text of its response.
async function ask(row, signal) {
  const headers = { "Content-Type": "application/json" };
  if (byId("key")) headers.Authorization = `Bearer ${byId("key").value.trim()}`;
  let reply;
  try {
    reply = await fetch("detect", { method: "POST", headers, body: JSON.stringify(row), signal });
  } catch {
    throw new Problem("The server cannot be reached. Check that it is still running, and try again.");
  }
  const body = await reply.json().catch(() => null);
  if (reply.ok && body?.status in STATUSES) return body.turns ?? [{ ...body, response: row.response }];
  if (typeof body?.detail === "string") throw new Problem(REFUSALS[reply.status] ?? asSentence(body.detail));
  throw new Problem(
    `The answer (HTTP ${reply.status}) is not from SOPO. A proxy or a sign-in page may stand in between. Reload this page, and try again.`,
  );
}

// Turns "row 1: the response is empty" into "The response is empty."
function asSentence(message) {
  const text = message.replace(/^row \d+[^:]*: /, "");
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

// ---- Showing the result

function show(tone, finding, advice, cards = []) {
  byId("result").className = tone;
  byId("finding").textContent = finding;
  byId("advice").textContent = advice;
  byId("turns").replaceChildren(...cards);
  byId("turns").hidden = !cards.length;
}

function showResponse(found) {
  const { tone } = STATUSES[found.status];
  if (found.status === "error") {
    show(tone, "The response was not checked.", failureOf(found), [card(found)]);
  } else if (found.status === "clean") {
    show(tone, "Nothing unsupported was found.", "The detector misses some errors, so this is no proof.", [card(found)]);
  } else {
    const parts = found.spans.length + found.unlocated.length;
    const finding = `${counted(parts, "part")} of the response may be unsupported.`;
    show(tone, finding, "Compare each marked part with the context. The detector also flags some text that is right.", [card(found)]);
  }
}

function showConversation(turns) {
  const flagged = turns.filter((turn) => turn.status === "hallucinated").length;
  const failed = turns.filter((turn) => turn.status === "error").length;
  const all = counted(turns.length, "assistant turn");
  const cards = turns.map(card);
  const advice = "Each turn is compared with what the model had seen by then.";
  if (flagged) {
    const unchecked = failed ? ` ${counted(failed, "turn")} could not be checked.` : "";
    show("bad", `${flagged} of ${all} may have unsupported text.`, advice + unchecked, cards);
  } else if (failed) {
    show("warning", `${failed} of ${all} could not be checked.`, "Nothing was flagged in the others.", cards);
  } else {
    show("good", `Nothing unsupported was found in ${all}.`, advice, cards);
  }
}

function failureOf(found) {
  return FAILURES[found.failure] ?? asSentence(found.error);
}

function card(found) {
  const { tone, name } = STATUSES[found.status];
  const title = found.turn ? `Turn ${found.turn} ` : "Response ";
  const parts = [element("h3", {}, title, element("span", { className: `badge ${tone}` }, name))];
  if (found.response) {
    const marks = found.spans.map(({ start, end }) => ({ start, end, className: "flagged" }));
    parts.push(element("p", { className: "response", dir: "auto" }, ...marked(found.response, marks)));
  }
  if (found.error && found.turn) parts.push(element("p", {}, failureOf(found)));
  if (found.error) parts.push(folded("The technical cause", found.error));
  if (found.score !== undefined) parts.push(...scale(found.score, tone));
  for (const span of found.spans) parts.push(...evidence(span));
  for (const quote of found.unlocated) {
    parts.push(element("h4", { dir: "auto" }, `“${quote}”`));
    parts.push(element("p", { className: "note" }, "The detector quoted this, but the response has no such words."));
  }
  if (found.reasoning) parts.push(folded("What the detector wrote", found.reasoning));
  return element("article", {}, ...parts);
}

// Draws a score as a bar from 0 to 1, with a line at the threshold.
function scale(score, tone) {
  const bar = element("div", { className: "score" });
  const line = element("div", { className: "threshold" });
  bar.style.width = `${100 * score}%`;
  line.style.left = `${100 * THRESHOLD}%`;
  // Two numbers that differ must not look the same.
  let digits = 2;
  while (digits < 7 && score !== THRESHOLD && score.toFixed(digits) === THRESHOLD.toFixed(digits)) digits++;
  const text = `The score is ${score.toFixed(digits)} on a scale from 0 to 1. Text is flagged at ${THRESHOLD.toFixed(digits)} or more.`;
  return [element("div", { className: `scale ${tone}` }, bar, line), element("p", { className: "note" }, text)];
}

function evidence(span) {
  const heading = element("h4", { dir: "auto" }, `“${span.text}”`);
  if (span.kind) heading.append(" ", element("span", { className: "badge bad" }, KIND_IN_WORDS[span.kind]));
  if (!span.evidence) return [heading, element("p", { className: "note" }, "Nothing in the context is close to this.")];
  const label = element("span", { className: "note" }, "Closest in the context: ");
  return [heading, element("p", {}, label, element("mark", { className: "evidence", dir: "auto" }, span.evidence))];
}

function folded(title, text) {
  return element("details", {}, element("summary", {}, title), element("p", { dir: "auto" }, text));
}

// ---- Events

// Clears the result and drops any request, so that no verdict stands beside text that it is not about.
function reset() {
  pending?.abort();
  pending = null;
  byId("check").disabled = false;
  byId("one-fields").hidden = byId("chat").checked;
  byId("chat-fields").hidden = !byId("chat").checked;
  show("", ...OPENING);
}

async function check(event) {
  event.preventDefault();
  const request = new AbortController();
  pending = request;
  byId("check").disabled = true;
  show("", "Checking…", "");
  try {
    const turns = await ask(readRequest(), request.signal);
    if (request.signal.aborted) return;
    if (turns[0].turn) showConversation(turns);
    else showResponse(turns[0]);
  } catch (error) {
    if (request.signal.aborted) return;
    if (!(error instanceof Problem)) throw error;
    show("warning", "Nothing was checked.", error.message);
  }
  byId("check").disabled = false;
  scrollTo(0, 0);
}

byId("form").addEventListener("input", reset);
byId("form").addEventListener("submit", check);
addEventListener("pageshow", reset); // A browser may restore the form's choice of what to check.
