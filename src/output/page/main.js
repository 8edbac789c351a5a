// Puts the page together.
function runView(run) {
  const date = run.started_at > 0 && `${new Date(1000 * run.started_at).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const facts = [run.host && `on ${run.host}`, date, run.pid && `process ${run.pid}`, `traced for ${run.duration.toFixed(1)} s`, run.pid && run.ending];
  return html("div", { class: "run" }, run.command && html("code", {}, run.command), html("div", {}, facts.filter(Boolean).join(" · ")));
}

function summaryView() {
  const parts = [`${counted(data.errors, "error")} and ${counted(data.findings - data.errors, "warning")}`,
                 data.events > 0 && `${count(data.events)} allocations and frees`, data.suppressed > 0 && `${count(data.suppressed)} suppressed`,
                 data.lost > 0 && `${counted(data.lost, "event")} lost`, data.blind_spots.length > 0 && counted(data.blind_spots.length, "blind spot")];
  return html("p", { id: "summary" }, parts.filter(Boolean).join("; "));
}

function addProfile() {
  const choice = html("select", { id: "measure" }, Object.entries(measures).map(([value, { title }]) => html("option", { value }, title)));
  const flame = flameView(() => choice.value), table = tableView();
  const timeline = timelineView((firstSlice, endSlice, isWhole) => {
    measureStacks(firstSlice, endSlice);
    if (!isWhole && choice.selectedIndex === 0) choice.value = "growth";
    choice.onchange();
  });
  choice.onchange = () => {
    flame.update();
    table.update(choice.value);
  };
  document.body.append(timeline.node,
    html("section", {}, html("h2", {}, "Where it was allocated"), html("div", { class: "controls" }, html("label", {}, "Show ", choice)), flame.node), table.node);
  measureStacks(0, Infinity);
  choice.onchange();
  timeline.draw();
  addEventListener("resize", timeline.draw);
}

const section = (title, ...children) => html("section", {}, html("h2", {}, title), ...children);
fill(document.body, {}, [html("header", {}, html("h1", {}, "heapwarden report"), data.runs.map(runView), summaryView()),
                         data.list.length > 0 && section("Findings", data.list.map(findingView))]);
if (data.devices.length) document.body.append(section("Device memory", data.devices.map(deviceView)));
if (stacks.some((stack) => stack.changes.length)) addProfile();
if (data.blind_spots.length) document.body.append(section("Blind spots", html("ul", {}, data.blind_spots.map((text) => html("li", {}, text)))));
