// The flame graph. Each frame is a button, and the arrow keys move between them.
const namedFrame = (name) => ({ name, place: "", shortPlace: "", key: "" }), NO_OWN_FRAME = namedFrame("(no frame of your own)");
const ownPath = (path) => (path.some((frame) => frame.isOwn) ? path.filter((frame) => frame.isOwn) : [NO_OWN_FRAME]);

function flameTree(measure, isOwnOnly, isInverted) {
  const root = { frame: namedFrame("all"), self: 0, callees: new Map() };
  for (const stack of stacks) {
    if (!stack[measure]) continue;
    const path = isOwnOnly ? ownPath(stack.path) : stack.path;
    let node = root;
    for (const frame of isInverted ? path.toReversed() : path) {
      if (!node.callees.has(frame)) node.callees.set(frame, { frame, self: 0, callees: new Map() });
      node = node.callees.get(frame);
    }
    node.self += stack[measure];
  }
  const tree = d3.hierarchy(root, (node) => [...node.callees.values()]).sum((node) => Math.max(node.self, 0));
  return d3.partition()(tree.sort((a, b) => b.value - a.value));
}

function flameView(chosenMeasure) {
  const ROW = 22, NARROWEST = 0.002;
  const checkbox = (id) => html("input", { id, type: "checkbox" });
  const ownOnly = checkbox("own-only"), inverted = checkbox("inverted");
  const search = html("input", { id: "search", type: "search", placeholder: "Search functions and files", "aria-label": "Search" });
  const matched = html("span", { id: "matched", role: "status" }), detail = html("div", { id: "detail", role: "status" });
  const graph = html("div", { id: "flame", role: "group", "aria-label": "Flame graph" });
  let root, top, buttons;

  const share = (value) => `${measures[chosenMeasure()].format(value)} (${((100 * value) / (root.value || 1)).toFixed(1)}%)`;
  const describe = (node) => `${`${node.data.frame.name} ${node.data.frame.place}`.trim()}: ${share(node.value)}`;

  function highlight() {
    const wanted = search.value.trim().toLowerCase(), matches = (node) => wanted !== "" && node.data.frame.key.includes(wanted);
    const sum = (node) => (matches(node) ? node.value : d3.sum(node.children ?? [], sum));
    for (const [node, button] of buttons) button.classList.toggle("match", matches(node));
    graph.classList.toggle("searching", wanted !== "");
    matched.textContent = wanted && `Matches: ${share(sum(root))}`;
  }

  function focus(node) {
    if (!buttons.has(node)) return;
    for (const [other, button] of buttons) button.tabIndex = other === node ? 0 : -1;
    buttons.get(node).focus();
  }

  function onKey(event, node) {
    const row = [...buttons.keys()].filter((other) => other.depth === node.depth).sort((a, b) => a.x0 - b.x0), at = row.indexOf(node);
    const moves = { ArrowUp: node.parent, ArrowDown: node.children?.[0], ArrowLeft: row[at - 1], ArrowRight: row[at + 1] };
    if (event.key === "Escape") zoom(root);
    else if (event.key in moves) focus(moves[event.key]);
    else return;
    event.preventDefault();
  }

  function addButton(node, left, width) {
    const { name, shortPlace, isOwn } = node.data.frame;
    const button = html("button", { class: isOwn ? "own" : "", title: describe(node), tabindex: node === top ? 0 : -1 },
      node === root ? describe(node) : name, " ", html("span", {}, shortPlace));
    Object.assign(button.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${node.depth * ROW}px` });
    button.onclick = () => zoom(node);
    button.onfocus = button.onmouseenter = () => (detail.textContent = describe(node));
    button.onkeydown = (event) => onKey(event, node);
    buttons.set(node, button);
  }

  function draw() {
    const span = top.x1 - top.x0;
    buttons = new Map();
    for (const caller of top.ancestors().slice(1).reverse()) addButton(caller, 0, 1);
    (function place(node) {
      if (node !== top && !(node.x1 - node.x0 >= NARROWEST * span)) return;
      addButton(node, (node.x0 - top.x0) / span, (node.x1 - node.x0) / span);
      node.children?.forEach(place);
    })(top);
    graph.replaceChildren(fill(html("div", {}), {}, [...buttons.values()]));
    graph.firstChild.style.height = `${(d3.max([...buttons.keys()], (node) => node.depth) + 1) * ROW}px`;
    detail.textContent = describe(top);
    highlight();
  }

  function zoom(node) {
    top = node;
    draw();
    focus(node);
  }

  function update() {
    top = root = flameTree(chosenMeasure(), ownOnly.checked, inverted.checked);
    draw();
  }

  ownOnly.onchange = inverted.onchange = update;
  search.oninput = highlight;
  const node = html("div", {},
    html("div", { class: "controls" }, html("label", {}, ownOnly, " Only my own code"), html("label", {}, inverted, " Inverted"), search, matched),
    detail, graph,
    html("p", { class: "faint" }, "Callers stand above what they call, or below it if inverted. Your own code is orange. ",
      "Click a frame or press Enter to zoom in. The arrow keys move, and Escape zooms out."));
  return { node, update };
}
