// Live and resident bytes over time, with a line for each process. Recordings stand side by side.
// A drag, or the two fields below the chart, picks a range of whole slices.
function timelineView(pick, onPick) {
  const HEIGHT = 240,
    GAP = 14;
  const field = (id) => html("input", { id, type: "number", min: 0, step: "any" });
  const from = field("from"),
    to = field("to"),
    legends = html("div", { class: "controls" });
  const fields = html(
    "span",
    { class: "controls" },
    faint("Drag to pick a range, or type it:"),
    html("label", {}, "from ", from, " s"),
    html("label", {}, "to ", to, " s"),
  );
  let peak;

  // The range covers all that was asked for, so that a spike at its edge is not lost.
  function pickTimes(recording, start, end) {
    // The fields show rounded times, which must not move to the next slice when they are read again.
    const SLACK = 0.05,
      sliceAt = (time) => (time - recording.start) / recording.sliceTime;
    const first = Math.max(0, Math.min(Math.floor(sliceAt(start) + SLACK), recording.sliceCount - 1));
    const last = Math.max(first + 1, Math.min(Math.ceil(sliceAt(end) - SLACK), recording.sliceCount));
    onPick({ recording, range: first === 0 && last === recording.sliceCount ? null : [first, last] });
  }
  from.onchange = to.onchange = () =>
    pickTimes(pick.recording, +from.value, to.value === "" ? Infinity : +to.value);

  function drawBrush(root, recording, x, y) {
    const [left, right] = x.range(),
      brush = d3.brushX().extent([
        [left, CHART.top],
        [right, y(0)],
      ]);
    const area = root.append("g").call(brush);
    if (pick.range)
      area.call(
        brush.move,
        pick.range.map((slice) => x(timeOfSlice(recording, slice))),
      );
    brush.on("end", () => pickTimes(recording, ...(d3.event.selection?.map(x.invert) ?? x.domain())));
  }

  // Each pid stands above its process's peak, as far as there is room. The largest processes come first.
  function labelProcesses(root, recording, x, y) {
    const WIDTH = 50,
      LINE = 12,
      [left, right] = x.range(),
      taken = [];
    if (peak.recording === recording) {
      taken.push({ centre: x(recording.start + peak.time), top: y(peak.size) + LINE / 2 + 1 });
    }
    for (const { pid, colour, track } of recording.processes) {
      const most = d3.max(track.live),
        step = track.first_step + track.live.lastIndexOf(most);
      const centre = Math.max(
        left + WIDTH / 2,
        Math.min(x(recording.start + step * recording.step), right - WIDTH / 2),
      );
      const isFree = (top) =>
        taken.every((other) => Math.abs(other.centre - centre) > WIDTH || Math.abs(other.top - top) >= LINE);
      const top = [0, 1, 2].map((row) => y(most) - 5 - row * LINE).find(isFree);
      if (top === undefined || y(0) - y(most) < LINE / 2 || right - left < WIDTH) continue;
      taken.push({ centre, top });
      root
        .append("text")
        .attr("class", "pid")
        .attr("x", centre)
        .attr("y", top)
        .style("fill", colour)
        .text(pid);
    }
  }

  function drawRecording(root, recording, [left, right], y) {
    const x = d3
      .scaleLinear()
      .domain([recording.start, timeOfSlice(recording, Infinity)])
      .range([left, right]);
    const draw = (name, track, points) =>
      drawSeries(
        root,
        name,
        points,
        (step) => x(recording.start + (track.first_step + step) * recording.step),
        y,
      );
    const track = trackOf(pick, recording);
    if (!pick.recording) {
      root
        .append("rect")
        .attr("class", "recording")
        .attr("x", left)
        .attr("width", right - left)
        .attr("y", 0)
        .attr("height", y(0));
      const title = `${recording.title}: ${recording.command ?? ""}`,
        letters = (right - left) / 7;
      root
        .append("text")
        .attr("class", "recording")
        .attr("x", left + 3)
        .attr("y", 13)
        .text(letters > recording.title.length ? cut(title, letters) : recordings.indexOf(recording) + 1);
    }
    draw("live", track, track.live);
    if (d3.max(track.resident)) draw("resident", track, track.resident);
    if (!pick.process && recording.process_count > 1) {
      for (const process of recording.processes) {
        draw("process", process.track, process.track.live)
          .style("--series", process.colour)
          .attr("data-pid", process.pid);
      }
      labelProcesses(root, recording, x, y);
    }
    if (peak.recording === recording && peak.size > 0) {
      root
        .append("circle")
        .attr("class", "peak")
        .attr("r", 4)
        .attr("cx", x(recording.start + peak.time))
        .attr("cy", y(peak.size));
    }
    drawTimeAxis(root, x, y);
    drawBrush(root, recording, x, y);
  }

  const highest = (series) =>
    d3.max(recordingsOf(pick), (recording) => d3.max(trackOf(pick, recording)[series]));

  const picture = chartPicture(HEIGHT, "Memory over time", (root, width) => {
    const shown = recordingsOf(pick),
      pitch = (width - CHART.left - CHART.right) / shown.length;
    const gap = shown.length > 1 ? Math.min(GAP, pitch / 4) : 0;
    const y = drawSizeAxis(root, HEIGHT, Math.max(highest("live"), highest("resident")));
    shown.forEach((recording, index) => {
      const left = CHART.left + index * pitch;
      drawRecording(root, recording, [left, left + pitch - gap], y);
    });
  });

  function update(peakOfPick) {
    peak = peakOfPick;
    const kinds = new Set(recordingsOf(pick).map((recording) => (recording.is_of_growth ? "grown" : "live")));
    const resident = highest("resident");
    const isSum = !pick.process && recordingsOf(pick).some((recording) => recording.process_count > 1);
    legends.replaceChildren();
    fill(legends, {}, [
      legend("live", `${[...kinds].join(" or ")}, at most ${bytes(highest("live"))}`),
      resident > 0 && legend("resident", `resident, at most ${bytes(resident)}`),
      resident > 0 && isSum && faint("A page that processes share is resident in each."),
    ]);
    fields.hidden = !pick.recording;
    if (pick.recording) {
      const decimals = Math.max(0, Math.ceil(-Math.log10(pick.recording.step / 10)));
      [from.value, to.value] = (pick.range ?? [0, Infinity]).map(
        (slice) => +timeOfSlice(pick.recording, slice).toFixed(decimals),
      );
    }
    picture.redraw();
  }
  return { chart: [legends, picture.node], fields, update };
}
