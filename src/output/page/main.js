// Puts the page together.
function recordingView(recording) {
  const { command, host, pid, started_at, duration, ending } = recording;
  const date =
    started_at > 0 && `${new Date(1000 * started_at).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  return html(
    "div",
    { class: "run" },
    recordings.length > 1 && `${recording.title}: `,
    html("code", {}, command),
    html(
      "div",
      {},
      facts(
        host && `on ${host}`,
        date,
        pid && `process ${pid}`,
        `traced for ${duration.toFixed(1)} s`,
        pid && `it ${ending}`,
      ),
    ),
  );
}

function recordingViews() {
  const MOST_UNFOLDED = 4,
    views = recordings.map(recordingView);
  if (recordings.length <= MOST_UNFOLDED) return views;
  return html("details", {}, html("summary", {}, `${recordings.length} recordings`), views);
}

// A section without content is left out.
function optionalSection(id, title, ...children) {
  return children.flat(2).some(Boolean) && section(id, title, ...children);
}

const comparison = sectionText("comparison");
const hasProfile = recordings.some(({ total }) => total.slices.length || d3.max(total.resident));
const sections = [
  optionalSection("findings", comparison ? "New findings" : "Findings", findingViews()),
  optionalSection("ranks", "Ranks", data.jobs.map(jobView)),
  optionalSection(
    "threads",
    "Threads and tasks",
    sectionText("threads", { foldedStacks: stacksOfFindings() }),
  ),
  optionalSection(
    "comparison",
    "Compared with the earlier run",
    comparison,
    comparison && html("p", { class: "faint" }, "The rest of this page shows the later run."),
  ),
  optionalSection("memory", "Where the memory is", sectionText("memory")),
  optionalSection("holders", "What holds it", holderViews()),
  optionalSection("devices", "Device memory", sectionText("devices"), data.devices.map(deviceView)),
  hasProfile && profileSections(),
  optionalSection("profile", "Heap profile", sectionText("profile")),
]
  .flat()
  .filter(Boolean);

const linkTo = (node) => html("a", { href: `#${node.id}` }, node.firstChild.textContent);
fill(document.body, {}, [
  html(
    "header",
    {},
    html("h1", {}, "heapwarden report"),
    recordingViews(),
    html("div", { id: "blind-spots" }, sectionText("blind-spots")),
    html("div", { id: "summary" }, sectionText("summary")),
    sections.length > 1 && html("nav", { class: "controls" }, sections.map(linkTo)),
  ),
  html("main", {}, sections),
]);
