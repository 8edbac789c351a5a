// The flame graph. Each frame is a button, and the arrow keys move between them.
//
// A frame's figure is the sum of its stacks, as in the table. Growth can be negative, so its width is what
// has grown plus what has shrunk.
const namedFrame = (name) => ({ name, place: "", shortPlace: "" });
const ALL = namedFrame("all"),
  NO_OWN_FRAME = namedFrame("(no frame of your own)");
const frameTitle = (frame) => `${frame.name} ${frame.place}`.trim();

// The words may come in any order, so a frame is found as the graph, the table or the text writes it.
function frameMatcher(search) {
  const words = search
    .toLowerCase()
    .split(/\s+/)
    .filter((word, index) => word && (word !== "in" || !index));
  return (frame) => words.length > 0 && words.every((word) => frameTitle(frame).toLowerCase().includes(word));
}

// A *layout* says whether the graph has only the user's own frames, and whether it is inverted.
function pathIn(layout, stack) {
  const path = layout.isOwnOnly ? stack.path.filter((frame) => frame.isOwn) : [...stack.path];
  if (!path.length) return [NO_OWN_FRAME];
  return layout.isInverted ? path.reverse() : path;
}

// A *zoom* is the path to a frame in one layout. In another layout it still limits the graph to those stacks.
function isWithin(zoom, stack) {
  const path = pathIn(zoom.layout, stack);
  return zoom.path.every((frame, depth) => path[depth] === frame);
}

function flameTree(valueOf, layout, limits) {
  const newNode = (frame) => ({ frame, width: 0, sum: 0, callees: new Map() }),
    root = newNode(ALL);
  stacks.forEach((stack, row) => {
    const value = valueOf(row);
    if (!value || !limits.every((zoom) => isWithin(zoom, stack))) return;
    let node = root;
    root.sum += value;
    for (const frame of pathIn(layout, stack)) {
      if (!node.callees.has(frame)) node.callees.set(frame, newNode(frame));
      node = node.callees.get(frame);
      node.sum += value;
    }
    node.width += Math.abs(value);
  });
  const tree = d3.hierarchy(root, (node) => [...node.callees.values()]).sum((node) => node.width);
  return d3.partition()(tree.sort((a, b) => b.value - a.value));
}

function flameView() {
  const ROW_HEIGHT = 22,
    NARROWEST = 0.002;
  const checkbox = (id) => html("input", { id, type: "checkbox" });
  const ownOnly = checkbox("own-only"),
    inverted = checkbox("inverted");
  const search = html("input", {
    id: "search",
    type: "search",
    placeholder: "Search functions and files",
    "aria-label": "Search",
  });
  const matched = html("span", { id: "matched", role: "status" }),
    detail = html("div", { id: "detail", role: "status" });
  const graph = html("div", { id: "flame", role: "group", "aria-label": "Flame graph" });
  const zoomOut = button({ id: "zoom-out" }, () => zoomTo(root), "Zoom out");
  let values,
    measure,
    whole,
    layout,
    zooms = [],
    root,
    top,
    buttons;

  const isOfLayout = (zoom) =>
    zoom.layout.isOwnOnly === layout.isOwnOnly && zoom.layout.isInverted === layout.isInverted;
  const limits = () => zooms.filter((zoom) => !isOfLayout(zoom));

  function figure(sum, width) {
    const shrunk = (width - sum) / 2,
      text = signed(sum, measure.format);
    if (shrunk && sum + shrunk)
      return `${text} (${measure.format(sum + shrunk)} grew, ${measure.format(shrunk)} shrank)`;
    return `${text} (${((100 * width) / (whole || 1)).toFixed(1)}%)`;
  }

  function describe(node) {
    const within = limits()
      .map((zoom) => ` within ${frameTitle(zoom.path.at(-1))}`)
      .join(" and");
    const title = frameTitle(node.data.frame) + (node === root ? within : "");
    return `${title}: ${figure(node.data.sum, node.value)}`;
  }

  function highlight() {
    const isMatch = frameMatcher(search.value),
      isSearching = search.value.trim() !== "";
    const matches = (node) => node !== root && isMatch(node.data.frame);
    const outermost = (node) => (matches(node) ? [node] : (node.children ?? []).flatMap(outermost));
    for (const [node, element] of buttons) element.classList.toggle("match", matches(node));
    graph.classList.toggle("searching", isSearching);
    const found = isSearching ? outermost(root) : [];
    const total = figure(
      d3.sum(found, (node) => node.data.sum),
      d3.sum(found, (node) => node.value),
    );
    matched.textContent = isSearching ? `Matches: ${total}` : "";
  }

  function focus(node) {
    if (!buttons.has(node)) return;
    for (const [other, element] of buttons) element.tabIndex = other === node ? 0 : -1;
    buttons.get(node).focus();
  }

  function onKey(event, node) {
    const row = [...buttons.keys()].filter((other) => other.depth === node.depth).sort((a, b) => a.x0 - b.x0);
    const at = row.indexOf(node);
    const moves = {
      ArrowUp: node.parent,
      ArrowDown: node.children?.[0],
      ArrowLeft: row[at - 1],
      ArrowRight: row[at + 1],
    };
    if (event.key === "Escape") zoomTo(root);
    else if (event.key in moves) focus(moves[event.key]);
    else return;
    event.preventDefault();
  }

  function addButton(node, left, width) {
    const { name, shortPlace, isOwn } = node.data.frame,
      title = describe(node);
    const element = button(
      { title, tabindex: node === top ? 0 : -1 },
      () => zoomTo(node),
      node === root ? title : name,
      " ",
      html("span", {}, shortPlace),
    );
    element.classList.toggle("own", Boolean(isOwn));
    element.classList.toggle("shrunk", node.data.sum < 0);
    Object.assign(element.style, {
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      top: `${node.depth * ROW_HEIGHT}px`,
    });
    element.onfocus = element.onmouseenter = () => (detail.textContent = title);
    element.onkeydown = (event) => onKey(event, node);
    buttons.set(node, element);
  }

  function place(node) {
    const span = top.x1 - top.x0;
    if (node !== top && !(node.x1 - node.x0 >= NARROWEST * span)) return;
    addButton(node, (node.x0 - top.x0) / span, (node.x1 - node.x0) / span);
    node.children?.forEach(place);
  }

  // If the zoom's frame has nothing in this measure or range, its nearest caller stands in.
  function draw() {
    layout = { isOwnOnly: ownOnly.checked, isInverted: inverted.checked };
    top = root = flameTree((row) => values[row][measure.name], layout, limits());
    for (const frame of zooms.find(isOfLayout)?.path ?? []) {
      const callee = top.children?.find((node) => node.data.frame === frame);
      if (!callee) break;
      top = callee;
    }
    buttons = new Map();
    for (const caller of top.ancestors().slice(1).reverse()) addButton(caller, 0, 1);
    place(top);
    graph.replaceChildren(html("div", {}, [...buttons.values()]));
    const rows = d3.max([...buttons.keys()], (node) => node.depth) + 1;
    graph.firstChild.style.height = `${rows * ROW_HEIGHT}px`;
    detail.textContent = describe(top);
    zoomOut.disabled = !zooms.length;
    highlight();
  }

  function zoomTo(node) {
    const path = node
      .ancestors()
      .reverse()
      .slice(1)
      .map((each) => each.data.frame);
    zooms = path.length ? [...limits(), { layout, path }] : [];
    draw();
    focus(top);
  }

  function update(newValues, newMeasure) {
    [values, measure] = [newValues, newMeasure];
    whole = d3.sum(values, (value) => Math.abs(value[measure.name]));
    draw();
  }

  ownOnly.onchange = inverted.onchange = draw;
  search.oninput = highlight;
  const node = html(
    "div",
    {},
    html(
      "div",
      { class: "controls" },
      html("label", {}, ownOnly, " Only my own code"),
      html("label", {}, inverted, " Inverted"),
      zoomOut,
      search,
      matched,
    ),
    detail,
    graph,
    html(
      "p",
      { class: "faint" },
      "Callers stand above what they call, or below it if inverted. Your own code is ",
      "orange, and what has shrunk is striped. Click a frame or press Enter to zoom in. ",
      "The arrow keys move, and Escape zooms out.",
    ),
  );
  return { node, update, forgetZoom: () => (zooms = []) };
}
