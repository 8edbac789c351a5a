// The findings, each with its stacks and a drawing of the block's life or of who waits for whom.
const WIDTH = 1000;
const drawing = (kind, height, ...children) =>
  html("div", { class: "wide" }, svg("svg", { class: kind, viewBox: `0 0 ${WIDTH} ${height}`, "aria-hidden": true }, ...children));
const label = (x, y, text) => svg("text", { x, y, "text-anchor": "middle" }, text);

function frameView(frame) {
  const place = frame.file ? `${frame.file}:${frame.line ?? 0}` : frame.module ?? "";
  return html("div", { class: frame.own ? "own" : "" }, frame.function, " ", html("span", { class: "faint" }, place));
}

// A run of library frames folds into one line, unless the stack has nothing else.
function stackView(title, stack, isOpen) {
  const folds = stack.some((frame) => frame.own), runs = [];
  stack.forEach((frame, index) => {
    if (folds && index > 1 && !frame.own && !stack[index - 1].own) runs.at(-1).push(frame);
    else runs.push([frame]);
  });
  const fold = (run) => html("details", {}, html("summary", { class: "faint" }, `${run.length} library frames`), run.map(frameView));
  return html("details", isOpen ? { open: "" } : {}, html("summary", {}, title),
    html("div", { class: "stack" }, runs.map((run) => (run.length > 1 ? fold(run) : frameView(run[0])))));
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

// An entry of `blocked` is a thread or an asyncio task.
const waiterName = (waiter) => (waiter.task ? `task ${waiter.name}` : `thread ${waiter.tid}`);

// Threads stand in a row. Arrows to the right run above it, and those to the left below.
function waitGraph(threads) {
  const isOwner = (thread, other) => (thread.task ? thread.waits_on?.includes(other.name) : !thread.owner_gone && other.tid === thread.owner);
  const ownerIndex = (thread) => threads.findIndex((other) => isOwner(thread, other));
  const isKnown = (thread) => ownerIndex(thread) >= 0;
  const outsider = (thread) => (thread.owner ? `thread ${thread.owner} (${thread.owner_gone ? "gone" : "elsewhere"})` : "unknown");
  const names = [...threads.map(waiterName), ...new Set(threads.filter((thread) => !isKnown(thread)).map(outsider))];
  const pitch = WIDTH / names.length, half = Math.min(80, pitch * 0.45), x = (index) => pitch * (index + 0.5);
  const edges = threads.flatMap((thread, from) => {
    const to = isKnown(thread) ? ownerIndex(thread) : names.indexOf(outsider(thread));
    const side = to >= from ? -1 : 1, y = 90 + 16 * side, bend = y + side * (30 + 8 * Math.min(Math.abs(to - from), 5));
    const start = x(from) + 15, end = x(to) - 15;
    return [svg("path", { class: thread.owner || isKnown(thread) ? "edge" : "edge unknown", d: `M${start},${y} C${start},${bend} ${end},${bend} ${end},${y}` }),
            label((start + end) / 2, y + (bend - y) * 0.75 + (side > 0 ? 14 : -5), thread.waits_for)];
  });
  const arrow = svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, orient: "auto" },
    svg("path", { d: "M0,0 L8,4 L0,8 z", class: "step last" }));
  return drawing("graph", 180, arrow, edges, names.flatMap((name, index) => [
    svg("rect", { class: "node", x: x(index) - half, y: 74, width: 2 * half, height: 32, rx: 6 }), label(x(index), 94, cut(name, half / 3.2))]));
}

function findingView(finding) {
  const facts = [finding.pid && `${finding.process ?? "process"} ${finding.pid}`, finding.address, `fingerprint ${finding.fingerprint}`,
                 `seen ${counted(finding.count, "time")} on ${finding.hosts.join(", ")}`,
                 finding.damaged_bytes && `damaged bytes ${finding.damaged_bytes}`];
  const steps = (finding.kind === "leak" ? finding.steps.slice(0, 1) : finding.steps).filter((step) => step.key !== "write_stack")
    .sort((a, b) => Boolean(b.is_cause) - Boolean(a.is_cause));
  const sentence = (title, text) => text && html("p", {}, `${title}: ${text}`);
  const grown = (entry) => html("li", {}, `${bytes(entry.bytes)} at `, entry.origin ? [...frameView(entry.origin).childNodes] : "unknown code");
  return html("article", { class: finding.severity },
    html("h3", {}, html("span", { class: "kind" }, finding.kind), " ", finding.message),
    finding.at && html("p", { class: "origin" }, `at ${finding.at}`, finding.source && [": ", html("code", {}, finding.source)]),
    html("div", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    sentence("Evidence", finding.evidence), sentence("A second cause fits", finding.other_cause),
    lifeView(finding), finding.blocked.length > 0 && waitGraph(finding.blocked.slice(0, 12)),
    finding.chain && html("ol", {}, finding.chain.map((text) => html("li", {}, text))),
    finding.growth && html("ol", {}, finding.growth.map(grown)),
    finding.device && deviceLinesView(`On ${finding.device} at that moment:`, finding.lines),
    steps.map((step, index) => stackView(`${step.title} here`, finding[step.key], index === 0)),
    (finding.related ?? []).map((thread) => stackView(`${thread.message} here`, thread.stack, false)),
    finding.blocked.map((thread, index) => stackView(`${thread.task ? `Task ${thread.name}` : `Thread ${thread.tid}`} stands here`, thread.stack, !steps.length && !index)),
    html("p", { class: "hint" }, finding.hint));
}
