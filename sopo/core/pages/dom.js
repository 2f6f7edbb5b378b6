// Builds the parts of a page. Text from users and models only ever becomes text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Returns the text as strings and <mark> elements. Each mark is { start, end, className }, in order.
// Offsets count code points, as Python does, while a JavaScript string counts UTF-16 units.
function marked(text, marks) {
  const letters = [...text];
  const parts = [];
  let done = 0;
  for (const { start, end, className } of marks) {
    if (start < done) continue;
    parts.push(letters.slice(done, start).join(""));
    parts.push(element("mark", { className }, letters.slice(start, end).join("")));
    done = end;
  }
  parts.push(letters.slice(done).join(""));
  return parts;
}

// Returns "1 row" or "2,000 rows".
function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
