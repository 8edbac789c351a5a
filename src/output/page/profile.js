// Joins the timeline, the processes, the flame graph and the lines. All of them show one pick (usage.js).
const RESIDENT_COLUMN = {
  name: "resident",
  title: "Resident, at most",
  format: (size) => (size ? bytes(size) : "–"),
};

function highestResident(track, range) {
  const [first, end] = (range ?? [0, Infinity]).map(
    (slice) => slice * data.steps_in_a_slice - track.first_step,
  );
  return d3.max(track.resident.slice(Math.max(first, 0), Math.max(end, 0))) ?? 0;
}

// Each process has a peak of its own, and its end is that of the range or its own, whichever comes first.
function processRows(pick, measures, onPick) {
  const rowOf = (recording, process) => {
    const { values } = measureTrack(recording, process.track, pick.range ?? [0, Infinity]);
    const sums = measures.map(({ name }) => [name, totalOf(values, name)]);
    const isPicked = pick.process === process;
    const cell = () => {
      const picker = button(
        { class: "legend process", "aria-pressed": String(isPicked) },
        () => onPick({ recording, process: isPicked ? null : process }),
        process.title,
      );
      picker.style.setProperty("--series", process.colour);
      return [picker, " ", faint(facts(!pick.recording && recording.title, process.ending))];
    };
    return {
      title: process.title,
      cell,
      values: { ...Object.fromEntries(sums), resident: highestResident(process.track, pick.range) },
    };
  };
  const isInRange = ({ track }) => !pick.range || overlaps(track, pick.range);
  return recordingsOf(pick).flatMap((recording) =>
    recording.processes.filter(isInRange).map((process) => rowOf(recording, process)),
  );
}

// Says in a sentence what the graph and the table of lines show.
function describePick(pick, measure, { values, peak }) {
  const whose = pick.process?.title ?? "all processes",
    total = signed(totalOf(values, measure.name), measure.format);
  const times = pick.range?.map((slice) => timeOfSlice(pick.recording, slice).toFixed(2));
  const when = times ? `from ${times[0]} s to ${times[1]} s` : "in the whole run";
  const peakTime = (peak.recording.start + peak.time).toFixed(2);
  const kind = peak.recording.is_of_growth ? "had come and stayed" : "live";
  const ofWhich = pick.recording ? "" : ` of ${peak.recording.title.toLowerCase()}`;
  const meanings = {
    peak: `${kind} at the peak, at ${peakTime} s${ofWhich}`,
    end: `${kind} at the end`,
    growth: "more at the end than at the start",
    left: "left by processes as they or their tracing ended, all added up",
    allocated: "allocated",
    allocations: "allocations",
    shortLived: "blocks freed within a millisecond",
  };
  return `For ${whose}, ${when}: ${total} ${meanings[measure.name]}.`;
}

function setOptions(select, titles, chosen) {
  select.replaceChildren(...titles.map(([value, title]) => html("option", { value }, title)));
  select.value = chosen;
}

function profileSections() {
  const firstPick = { recording: recordings.length === 1 ? recordings[0] : null, process: null, range: null };
  const pick = { ...firstPick },
    hasProcesses = d3.sum(recordings, (recording) => recording.process_count) > 1;
  const recordingChoice = html("select", { id: "recording" }),
    processChoice = html("select", { id: "process" });
  const measureChoice = html("select", { id: "measure" }),
    sentence = html("p", { id: "picked", role: "status" });
  const reset = button({ id: "whole-run" }, showFirstView, "Whole run"),
    unlisted = html("p", { class: "faint" });
  const timeline = timelineView(pick, changePick),
    flame = flameView();
  const processTable = tableView("processes", "Process", "row", 6);
  const lineTable = tableView("lines", "Where", "line", 100);
  const caveat = () =>
    html(
      "p",
      { class: "first-writer" },
      "These figures are of pages, and were taken only now and then. " +
        "Unless a stack ends in [allocated and kept], a heap's page counts for the line that " +
        "first wrote to it, and another line's blocks may be there now.",
    );
  const caveats = [caveat(), caveat()];

  function updateChoices(measures, measure) {
    const processes = pick.recording?.processes ?? [];
    const recordingTitle = ({ title, command, host }) => `${title}: ${cut(command ?? "", 40)} on ${host}`;
    setOptions(
      recordingChoice,
      [[-1, "All recordings"], ...recordings.map(recordingTitle).entries()],
      recordings.indexOf(pick.recording),
    );
    setOptions(
      processChoice,
      [[-1, "All processes"], ...processes.map(({ title }) => title).entries()],
      processes.indexOf(pick.process),
    );
    processChoice.disabled = processes.length < 2;
    setOptions(
      measureChoice,
      measures.map(({ name, title }) => [name, title]),
      measure.name,
    );
  }

  function updateProcesses(measures, measure) {
    processTable.update(processRows(pick, measures, changePick), [...measures, RESIDENT_COLUMN], measure);
    const rest = d3.sum(
      recordingsOf(pick),
      (recording) => recording.process_count - recording.processes.length,
    );
    unlisted.textContent =
      "Each row has the process's own peak, and ends when the process does. " +
      (rest ? `Only the totals include ${counted(rest, "smaller process", "smaller processes")}.` : "");
  }

  function update() {
    const measures = measuresOf(pick),
      result = measurePick(pick);
    const measure = measures.find(({ name }) => name === measureChoice.value) ?? measures[0];
    updateChoices(measures, measure);
    timeline.update(result.peak);
    if (hasProcesses) updateProcesses(measures, measure);
    sentence.textContent = describePick(pick, measure, result);
    for (const node of caveats) node.hidden = !result.peak.recording.is_of_growth;
    flame.update(result.values, measure);
    lineTable.update(lineRows(result.values, measures), measures, measure);
  }

  function changePick(change) {
    const isOtherRecording = "recording" in change && change.recording !== pick.recording;
    Object.assign(pick, isOtherRecording && { process: null, range: null }, change);
    update();
  }

  function showFirstView() {
    measureChoice.selectedIndex = 0;
    flame.forgetZoom();
    changePick(firstPick);
  }

  recordingChoice.onchange = () => changePick({ recording: recordings[recordingChoice.value] ?? null });
  processChoice.onchange = () =>
    changePick({ process: pick.recording.processes[processChoice.value] ?? null });
  measureChoice.onchange = update;
  update();
  return [
    section(
      "timeline",
      "Memory over time",
      html(
        "div",
        { class: "controls" },
        recordings.length > 1 && html("label", {}, "Recording ", recordingChoice),
        hasProcesses && html("label", {}, "Process ", processChoice),
      ),
      timeline.chart,
      html("div", { class: "controls" }, timeline.fields, reset),
      hasProcesses && [processTable.node, unlisted],
    ),
    section(
      "graph",
      "Where it was allocated",
      html("div", { class: "controls" }, html("label", {}, "Show ", measureChoice), sentence),
      caveats[0],
      flame.node,
    ),
    section("by-line", "By line", caveats[1], lineTable.node),
  ];
}
