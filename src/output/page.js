"use strict";
// Names come from the traced program, so everything here is a text node or a number.
const data = JSON.parse(document.getElementById("data").textContent);
const WIDTH = 1000;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const drawing = (kind, height, ...children) =>
  svg("svg", { class: kind, viewBox: `0 0 ${WIDTH} ${height}`, role: "img" }, ...children);
const label = (x, y, text, anchor = "middle") => svg("text", { x, y, "text-anchor": anchor }, text);
const cut = (text, length) => (text.length > length ? text.slice(0, Math.max(length - 1, 0)) + "…" : text);

function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const unit = Math.min(Math.floor(Math.log2(count || 1) / 10), units.length - 1);
  return `${(count / 1024 ** unit).toFixed(unit ? 1 : 0)} ${units[unit]}`;
}

function stackView(title, frames, isOpen) {
  const place = (frame) => (frame.file ? ` ${frame.file}:${frame.line ?? 0}` : ` ${frame.module ?? ""}`);
  const lines = frames.map((frame) => html("li", {}, frame.function, html("span", { class: "faint" }, place(frame))));
  return html("details", isOpen ? { open: "" } : {}, html("summary", {}, title), html("ol", { class: "stack", start: 0 }, lines));
}

// Steps are spaced evenly: a block's life may be a microsecond or a day.
function lifeView(finding) {
  const names = { earlier_alloc_stack: "earlier block allocated", earlier_free_stack: "earlier block freed",
                  alloc_stack: "allocated", free_stack: "freed", stack: finding.kind };
  const steps = Object.keys(names).map((key) => finding.steps.find((step) => step.key === key && step.tid)).filter(Boolean);
  if (steps.length < 2) return null;
  const x = (index) => 100 + (index * (WIDTH - 200)) / (steps.length - 1);
  return drawing("life", 70, svg("line", { class: "axis", x1: x(0), x2: x(steps.length - 1), y1: 32, y2: 32 }),
    steps.flatMap((step, index) => [
      svg("circle", { class: index === steps.length - 1 ? "step last" : "step", cx: x(index), cy: 32, r: 7 }),
      label(x(index), 16, names[step.key]), label(x(index), 58, `${step.time.toFixed(4)} s, thread ${step.tid}`)]));
}

// Threads stand in a row. Arrows to the right run above it, and those to the left below.
function waitGraph(threads) {
  const isKnown = (thread) => thread.owner && !thread.owner_gone && threads.some((other) => other.tid === thread.owner);
  const outsider = (thread) => (thread.owner ? `thread ${thread.owner} (${thread.owner_gone ? "gone" : "elsewhere"})` : "unknown");
  const names = [...threads.map((thread) => `thread ${thread.tid}`), ...new Set(threads.filter((thread) => !isKnown(thread)).map(outsider))];
  const pitch = WIDTH / names.length, half = Math.min(80, pitch * 0.45), x = (index) => pitch * (index + 0.5);
  const edges = threads.flatMap((thread, from) => {
    const to = names.indexOf(isKnown(thread) ? `thread ${thread.owner}` : outsider(thread));
    const side = to >= from ? -1 : 1, y = 90 + 16 * side, bend = y + side * (30 + 8 * Math.min(Math.abs(to - from), 5));
    const start = x(from) + 15, end = x(to) - 15;
    return [svg("path", { class: thread.owner ? "edge" : "edge unknown", d: `M${start},${y} C${start},${bend} ${end},${bend} ${end},${y}` }),
            label((start + end) / 2, y + (bend - y) * 0.75 + (side > 0 ? 14 : -5), thread.waits_for)];
  });
  const arrow = svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, orient: "auto" },
    svg("path", { d: "M0,0 L8,4 L0,8 z", class: "step last" }));
  return drawing("graph", 180, arrow, edges, names.flatMap((name, index) => [
    svg("rect", { class: "node", x: x(index) - half, y: 74, width: 2 * half, height: 32, rx: 6 }), label(x(index), 94, cut(name, half / 3.2))]));
}

function findingView(finding) {
  const facts = [finding.pid && `${finding.process ?? "process"} ${finding.pid}`, finding.address, `fingerprint ${finding.fingerprint}`,
                 `seen ${finding.count} time${finding.count === 1 ? "" : "s"} on ${finding.hosts.join(", ")}`,
                 finding.damaged_bytes && `damaged bytes ${finding.damaged_bytes}`];
  const steps = finding.kind === "leak" ? finding.steps.slice(0, 1) : finding.steps;
  return html("article", { class: finding.severity },
    html("h3", {}, `${finding.kind}: ${finding.message}`), html("div", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    lifeView(finding), finding.blocked.length > 0 && waitGraph(finding.blocked.slice(0, 12)),
    finding.chain && html("ol", {}, finding.chain.map((sentence) => html("li", {}, sentence))),
    steps.map((step, index) => stackView(`${step.title} here`, finding[step.key], index === 0)),
    finding.blocked.map((thread) => stackView(`Thread ${thread.tid} stands here`, thread.stack, false)),
    html("p", { class: "hint" }, finding.hint));
}

function heapChart() {
  const peak = Math.max(1, ...data.heap), pitch = WIDTH / data.heap.length;
  const outline = data.heap.map((size, index) => `V${180 - (160 * size) / peak} H${(index + 1) * pitch}`).join(" ");
  return drawing("chart", 200, svg("path", { class: "area", d: `M0,180 ${outline} V180 z` }), label(0, 13, `peak ${bytes(peak)}`, "start"),
    label(0, 196, "0 s", "start"), label(WIDTH, 196, `${(data.heap.length * data.step).toPrecision(3)} s`, "end"));
}

function flameTree(rows) {
  const root = { name: "all", value: 0, children: new Map() };
  for (const [value, ...path] of rows) {
    let node = root;
    node.value += value;
    for (const name of path.length ? path.map((index) => data.names[index]) : ["(smaller stacks)"]) {
      if (!node.children.has(name)) node.children.set(name, { name, value: 0, children: new Map(), parent: node });
      node = node.children.get(name);
      node.value += value;
    }
  }
  return root;
}

function drawFlame(holder, top, format) {
  const boxes = [];
  let rows = 0;
  (function place(node, x, row) {
    const width = (WIDTH * node.value) / (top.value || 1);
    if (width < 0.5) return;
    const hue = [...node.name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 45, 0);
    const box = svg("g", {}, svg("title", {}, `${node.name}: ${format(node.value)}`),
      svg("rect", { x, y: row * 18, width: width - 0.4, height: 17, fill: `hsl(${8 + hue} 85% 68%)` }),
      width > 24 && label(x + 3, row * 18 + 13, cut(node === top ? `${node.name}: ${format(node.value)}` : node.name, width / 7), "start"));
    box.onclick = () => drawFlame(holder, node === top ? node.parent ?? node : node, format);
    boxes.push(box);
    rows = Math.max(rows, row + 1);
    for (const child of node.children.values()) {
      place(child, x, row + 1);
      x += (WIDTH * child.value) / top.value;
    }
  })(top, 0, 0);
  const picture = drawing("flame", Math.max(rows, 1) * 18);
  boxes.forEach((box) => picture.append(box));
  holder.replaceChildren(picture);
}

function flameView() {
  const measures = { peak_space: "Bytes at the peak", inuse_space: "Bytes left at the end", alloc_space: "Bytes allocated", alloc_objects: "Allocations" };
  const choice = html("select", { "aria-label": "Measure" }, Object.entries(measures).map(([value, text]) => html("option", { value }, text)));
  const holder = html("div", {});
  choice.onchange = () => drawFlame(holder, flameTree(data[choice.value]), choice.value === "alloc_objects" ? String : bytes);
  choice.onchange();
  return [choice, html("span", { class: "faint" }, " Click a frame to zoom in, and the top one to zoom out."), holder];
}

fill(document.body, {}, [
  html("h1", {}, "heapwarden report"),
  html("p", { id: "summary" }, `Findings: ${data.findings}. Allocations and frees: ${data.events}. Events lost: ${data.lost}.`),
  data.blind_spots.length > 0 && [html("h2", {}, "Blind spots"), html("ul", {}, data.blind_spots.map((text) => html("li", {}, text)))],
  data.list.length > 0 && [html("h2", {}, "Findings"), ...data.list.map(findingView)],
  data.events > 0 && [html("h2", {}, "Heap size"), heapChart(), html("h2", {}, "Flame graph"), ...flameView()],
]);
