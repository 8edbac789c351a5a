// The memory of a device: its totals, a chart over time, and the lines that held it.
function deviceLinesView(title, lines) {
  const place = (line) => {
    if (line.before_tracing) return "allocated before the tracing, by lines that are not known";
    return line.origin ? ["at ", ...frameView(line.origin).childNodes] : "by unknown code";
  };
  const item = (line) => html("li", {}, `${bytes(line.bytes)} `, place(line), line.grown > 0 && `; ${bytes(line.grown)} is left from earlier steps`);
  return lines.length > 0 && html("div", {}, html("p", {}, title), html("ol", {}, lines.map(item)));
}

function deviceChart(device) {
  const HEIGHT = 160, LEFT = 72, RIGHT = 16, TOP = 10, BOTTOM = 26;
  const most = d3.max(device.taken) || 1, unit = 1024 ** unitOf(most);
  const x = d3.scaleLinear().domain([0, device.taken.length * device.step]).range([LEFT, WIDTH - RIGHT]);
  const y = d3.scaleLinear().domain([0, most / unit]).nice(4).range([HEIGHT - BOTTOM, TOP]);
  const area = d3.area().curve(d3.curveStepAfter).x((_, index) => x(index * device.step)).y0(y(0)).y1((size) => y(size / unit));
  const picture = svg("svg", { class: "timeline", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `Memory of ${device.device} over time` });
  const root = d3.select(picture), closed = (points) => [...points, points.at(-1)];
  root.append("path").attr("class", "live").attr("d", area(closed(device.in_use)));
  root.append("path").attr("class", "resident").attr("d", area.lineY1()(closed(device.taken)));
  root.append("g").attr("transform", `translate(0,${y(0)})`).call(d3.axisBottom(x).tickFormat((time) => `${time} s`));
  root.append("g").attr("transform", `translate(${LEFT},0)`).call(d3.axisLeft(y).ticks(4).tickFormat((size) => `${size} ${UNITS[unitOf(most)]}`));
  return [html("div", { class: "controls" }, html("span", { class: "legend live" }, "in use"),
    html("span", { class: "legend resident" }, "with what is reserved but unused")), picture];
}

function deviceView(device) {
  const facts = [`peak ${bytes(device.peak)}`, `${bytes(device.allocated)} allocated at the end`,
                 device.reserved > device.allocated && `${bytes(device.reserved - device.allocated)} reserved but unused`];
  return html("div", { class: "device" }, html("h3", {}, `${device.device} in ${device.process ?? "process"} ${device.pid}`),
    html("div", { class: "faint" }, facts.filter(Boolean).join(" · ")), device.taken && deviceChart(device),
    deviceLinesView("At the peak:", device.peak_lines), deviceLinesView("At the end:", device.lines),
    !device.driver_only && deviceLinesView(`Taken from the driver, outside ${device.allocator}:`, device.outside_lines),
    (device.driver_only || device.outside > 0) &&
      html("p", { class: "faint" }, "That is all that is known: if a library keeps a pool in that memory, its use is unseen."));
}
