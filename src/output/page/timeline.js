// Live and resident bytes over time. A drag, or the two fields below the chart, picks a range of whole slices.
function timelineView(onRange) {
  const HEIGHT = 220, LEFT = 72, RIGHT = 16, TOP = 10, BOTTOM = 26;
  const duration = data.live.length * data.step, sliceTime = data.step * data.steps_in_a_slice;
  const slices = Math.ceil(data.live.length / data.steps_in_a_slice);
  const series = [{ name: "live", points: data.live, title: data.is_of_growth ? "grown" : "live" },
                  { name: "resident", points: data.resident, title: "resident" }].filter(({ points }) => d3.max(points));
  const picture = svg("svg", { class: "timeline", height: HEIGHT, role: "img", "aria-label": "Memory over time" });
  const field = (id) => html("input", { id, type: "number", min: 0, step: "any" });
  const from = field("from"), to = field("to"), reset = html("button", { id: "whole-run" }, "Whole run");
  const x = d3.scaleLinear().domain([0, duration]), brush = d3.brushX();
  let range = [0, slices], brushArea;

  const timeOf = (slice) => Math.min(slice * sliceTime, duration);
  const isWhole = () => range[0] === 0 && range[1] === slices;
  function showRange() {
    [from.value, to.value] = range.map((slice) => +timeOf(slice).toPrecision(4));
    reset.disabled = isWhole();
    brushArea.call(brush.move, isWhole() ? null : range.map((slice) => x(timeOf(slice))));
  }
  function pick(start, end) {
    const first = Math.max(0, Math.min(Math.round(start / sliceTime), slices - 1));
    range = [first, end >= duration * 0.999 ? slices : Math.max(first + 1, Math.round(end / sliceTime))];
    showRange();
    onRange(...range, isWhole());
  }
  brush.on("end", () => {
    // Moving the brush from here ends a gesture too.
    if (d3.event.sourceEvent && d3.event.sourceEvent.type !== "end") pick(...(d3.event.selection?.map(x.invert) ?? [0, duration]));
  });
  from.onchange = to.onchange = () => pick(+from.value, to.value === "" ? duration : +to.value);
  reset.onclick = () => pick(0, duration);

  function draw() {
    const width = Math.max(picture.clientWidth, LEFT + RIGHT + 1), most = d3.max(series, ({ points }) => d3.max(points)) ?? 1;
    const unit = 1024 ** unitOf(most), y = d3.scaleLinear().domain([0, most / unit]).nice(5).range([HEIGHT - BOTTOM, TOP]);
    const area = d3.area().curve(d3.curveStepAfter).x((_, index) => x(index * data.step)).y0(y(0)).y1((size) => y(size / unit));
    x.range([LEFT, width - RIGHT]);
    picture.replaceChildren();
    const root = d3.select(picture);
    for (const { name, points } of series) {
      const shape = name === "live" ? area : area.lineY1();
      root.append("path").attr("class", name).attr("d", shape([...points, points.at(-1)]));
    }
    root.append("g").attr("transform", `translate(0,${y(0)})`).call(d3.axisBottom(x).ticks(width / 90).tickFormat((time) => `${time} s`));
    root.append("g").attr("transform", `translate(${LEFT},0)`).call(d3.axisLeft(y).ticks(5).tickFormat((size) => `${size} ${UNITS[unitOf(most)]}`));
    brushArea = root.append("g").call(brush.extent([[LEFT, TOP], [width - RIGHT, y(0)]]));
    showRange();
  }
  const legend = series.map(({ name, title, points }) => html("span", { class: `legend ${name}` }, `${title}, at most ${bytes(d3.max(points))}`));
  const node = html("section", {}, html("h2", {}, "Memory over time"), html("div", { class: "controls" }, legend), picture,
    html("div", { class: "controls" }, html("span", { class: "faint" }, "Drag to pick a range, or type it:"),
      html("label", {}, "from ", from, " s"), html("label", {}, "to ", to, " s"), reset));
  return { node, draw };
}
