// Lays out the lines of the text report. It goes by their indentation, and changes no word or figure.
const PREFIX = /^heapwarden: /;
// The text puts the amount of a row right-aligned into the first 12 columns, and two spaces behind it.
const ROW = /^(?=.{11}\S  \S) +(\+?[\d.]+)(?: (B|[KMGT]iB))?  (?=\S)/;
const ROW_DETAIL_INDENT = 14;
const COLUMNS = /\S {2,}\S.* {2,}\S.* {2,}\S/;

function lineOf({ spans, stack, is_frame }) {
  const pairs = d3.range(0, spans.length, 2).map((at) => ({ style: spans[at], text: spans[at + 1] }));
  const text = pairs.map((span) => span.text).join("");
  return { spans: pairs, text, stack, isFrame: is_frame, indent: text.search(/\S/) };
}

// Each is a list of lines.
const passagesOf = (name) =>
  data.text.filter((passage) => passage.section === name).map((passage) => passage.lines.map(lineOf));

// The line from column `start` on, by default without its indentation and the program's name.
function spansView(line, start = line.text.match(PREFIX)?.[0].length ?? line.indent) {
  return line.spans.map(({ style, text }) => {
    const rest = text.slice(Math.max(start, 0));
    start -= text.length;
    return rest && html("span", { class: style || false }, rest);
  });
}

function kindOf(line) {
  if (line.indent < 0) return "blank";
  if (line.isFrame) return "frame";
  if (line.indent > 0 && COLUMNS.test(line.text) && !line.stack) return "columns";
  if (ROW.test(line.text)) return "row";
  return line.indent >= ROW_DETAIL_INDENT ? "detail" : "sentence";
}

// Consecutive frames of one stack make one block, and so do the lines of a table. Any other line is its own.
function blocksOf(lines) {
  const blocks = [];
  for (const line of lines) {
    const kind = kindOf(line),
      last = blocks.at(-1);
    const continues = last?.kind === kind && last.lines[0].stack === line.stack;
    if (continues && ["frame", "columns", "blank"].includes(kind)) last.lines.push(line);
    else blocks.push({ kind, lines: [line], isOfRow: last?.kind === "row" || last?.kind === "detail" });
  }
  return blocks;
}

function amountOf(line) {
  const [, number, unit] = line.text.match(ROW);
  return number * 1024 ** Math.max(UNITS.indexOf(unit), 0);
}

// A row's bar is measured against the largest row of its list, which ends at the next line of other text.
function measureRows(blocks) {
  const lists = [[]];
  for (const block of blocks) {
    if (block.kind === "row") lists.at(-1).push(block);
    else if (block.kind !== "detail" && block.kind !== "frame") lists.push([]);
  }
  for (const rows of lists) {
    const largest = d3.max(rows, (row) => amountOf(row.lines[0]));
    for (const row of rows) row.share = amountOf(row.lines[0]) / largest;
  }
}

const allFrames = (stack) => disclosure({ class: "all-frames" }, "all frames", () => wholeStackView(stack));

function rowView(line, share) {
  const [start] = line.text.match(ROW);
  const content = [
    html("span", { class: "amount" }, start.trim(), bar(share)),
    " ",
    html("span", {}, spansView(line, start.length)),
  ];
  if (!line.stack) return html("div", { class: "row" }, content);
  return disclosure({ class: "entry" }, html("div", { class: "row" }, content), () =>
    wholeStackView(line.stack),
  );
}

// A row opens to all its frames by itself.
function stackView({ lines, isOfRow }, foldedStacks) {
  const { stack } = lines[0];
  const node = html(
    "div",
    { class: isOfRow ? "stack detail" : "stack" },
    lines.map((line) => html("div", {}, spansView(line))),
    !isOfRow && allFrames(stack),
  );
  if (!foldedStacks.has(stack)) return node;
  return html("details", { class: "repeated" }, html("summary", {}, "its stack, as in the finding"), node);
}

// The stacks that the findings list, and their outer parts, since a listing may start below libc's frames.
function stacksOfFindings() {
  const nodes = new Set();
  for (const { stack, isFrame } of passagesOf("finding").flat()) {
    for (let node = isFrame && stack; node && !nodes.has(node); node = callerOf(node)) nodes.add(node);
  }
  return nodes;
}

function blockView(block, { margin = 0, foldedStacks = new Set() }) {
  const { kind, lines, share } = block;
  const [line] = lines;
  switch (kind) {
    case "blank":
      return html("div", { class: "gap" });
    case "frame":
      return stackView(block, foldedStacks);
    case "columns":
      return html(
        "pre",
        { class: "wide" },
        lines.map((each) => [spansView(each, 0), "\n"]),
      );
    case "row":
      return rowView(line, share);
    case "detail":
      return html("div", { class: "detail" }, spansView(line));
    default: {
      const isHint = line.spans.every((span) => span.style === "hint");
      const node = html("p", { class: isHint && "advice" }, spansView(line));
      node.style.marginLeft = `${Math.max(line.indent - margin, 0) / 2}em`;
      return node;
    }
  }
}

// Returns null if the lines say nothing. Of the options, `margin` is an indentation that counts as none, and
// `foldedStacks` a Set of those that are closed at first.
function textView(lines, options = {}) {
  const blocks = blocksOf(lines);
  if (blocks.every((block) => block.kind === "blank")) return null;
  measureRows(blocks);
  return html(
    "div",
    { class: "text" },
    blocks.map((block) => blockView(block, options)),
  );
}

const sectionText = (name, options) => textView(passagesOf(name).flat(), options);
