"use strict";
// Names come from the traced program, so everything on the page is a text node or a number.
const data = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) if (child || child === 0) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const cut = (text, length) => (text.length > length ? text.slice(0, Math.max(length - 1, 0)) + "…" : text);
const basename = (path) => path.slice(path.lastIndexOf("/") + 1);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const unitOf = (size) => Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
function bytes(size) {
  const unit = unitOf(size);
  return `${(size / 1024 ** unit).toFixed(unit ? 1 : 0)} ${UNITS[unit]}`;
}

// A profile of page faults knows only what has stayed.
const measures = data.is_of_growth
  ? { in_use: { title: "Grown by the end", format: bytes }, growth: { title: "Grown in the range", format: bytes } }
  : { peak: { title: "Live at the run's peak", format: bytes }, in_use: { title: "Live at the end", format: bytes },
      growth: { title: "Grown in the range", format: bytes }, allocated: { title: "Bytes allocated", format: bytes },
      allocations: { title: "Allocations", format: count } };

const frames = data.frames.map(([name, file, line, isOwn, isRuntime]) => {
  const suffix = line ? `:${line}` : "";
  return { name, isOwn, isRuntime, place: file + suffix, shortPlace: basename(file) + suffix, key: `${name} ${file}${suffix}`.toLowerCase() };
});

// Each has its frames, outermost first. Its values are those of the chosen range.
const stacks = data.rows.map(([leaf, peak, ...changes]) => {
  const path = [];
  for (let node = leaf; node; node = data.nodes[2 * node - 2]) path.push(frames[data.nodes[2 * node - 1]]);
  return { path: path.reverse(), changes, peak };
});

function measureStacks(firstSlice, endSlice) {
  for (const stack of stacks) {
    Object.assign(stack, { in_use: 0, growth: 0, allocated: 0, allocations: 0 });
    for (let at = 0; at < stack.changes.length && stack.changes[at] < endSlice; at += 4) {
      stack.in_use += stack.changes[at + 3];
      if (stack.changes[at] < firstSlice) continue;
      stack.allocated += stack.changes[at + 1];
      stack.allocations += stack.changes[at + 2];
      stack.growth += stack.changes[at + 3];
    }
  }
}
