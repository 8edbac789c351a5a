"use strict";
// What all parts of the page use: its data, elements, numbers and stacks.
// Names come from the traced program, so everything on the page is a text node or a number.
const data = JSON.parse(document.getElementById("data").textContent);

// An attribute or a child that is false, null or undefined is left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const faint = (...children) => html("span", { class: "faint" }, children);
const section = (id, title, ...children) => html("section", { id }, html("h2", {}, title), ...children);
const facts = (...parts) => parts.filter(Boolean).join(" · ");

function button(attributes, onClick, ...children) {
  const node = html("button", attributes, children);
  node.onclick = onClick;
  return node;
}

// Its content is made when it is first opened, because a page can have thousands of stacks.
function disclosure(attributes, summary, makeContent) {
  const node = html("details", attributes, html("summary", {}, summary));
  node.addEventListener("toggle", () => fill(node, {}, [makeContent()]), { once: true });
  return node;
}

// Returns a Map from each key to its items, in the order in which the keys first come.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const cut = (text, length) => (text.length > length ? text.slice(0, Math.max(length - 1, 0)) + "…" : text);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun, plural = `${noun}s`) => `${count(number)} ${number === 1 ? noun : plural}`;
const signed = (number, format) => (number < 0 ? "−" : "") + format(Math.abs(number));

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const unitOf = (size) => Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), UNITS.length - 1);

function bytes(size) {
  const unit = unitOf(size),
    scaled = size / 1024 ** unit;
  if (!unit) return `${size} B`;
  // toFixed() rounds a tie up. printf, which writes the text's figures, rounds it to an even digit.
  return `${(scaled % 1 === 0.25 ? scaled - 0.05 : scaled).toFixed(1)} ${UNITS[unit]}`;
}

// Gives each path as few of its last parts as tell it from the others, such as "a/util.py" and "b/util.py".
function shortestNames(paths) {
  const names = new Map();
  let unnamed = [...new Set(paths)];
  for (let parts = 1; unnamed.length; parts++) {
    const alike = groupBy(unnamed, (path) => path.split("/").slice(-parts).join("/"));
    for (const [name, group] of alike) if (group.length === 1) names.set(group[0], name);
    unnamed = unnamed.filter((path) => !names.has(path));
  }
  return names;
}

const fileNames = shortestNames(data.frames.map(([, file]) => file));
const frames = data.frames.map(([name, file, line, isOwn]) => {
  const suffix = line ? `:${line}` : "";
  return { name, isOwn, place: file + suffix, shortPlace: fileNames.get(file) + suffix };
});

const callerOf = (node) => data.nodes[2 * node - 2];

// The frames of a node's stack, outermost first.
function pathOf(node) {
  const path = [];
  for (; node; node = callerOf(node)) path.push(frames[data.nodes[2 * node - 1]]);
  return path.reverse();
}

function wholeStackView(node) {
  const frameView = (frame, number) =>
    html(
      "div",
      {},
      faint(`#${number} `),
      html("span", { class: frame.isOwn ? "own" : false }, frame.name),
      ` ${frame.place}`,
    );
  return html("div", { class: "stack" }, pathOf(node).reverse().map(frameView));
}

function bar(share) {
  const node = html("span", { class: "bar" });
  node.style.setProperty("--share", `${100 * Math.min(share || 0, 1)}%`);
  return node;
}
