// A chart for each device, and the lines that held its memory. The text has those only for the fullest.
function deviceChart(device) {
  const HEIGHT = 170;
  const picture = chartPicture(HEIGHT, `Memory of ${device.device} over time`, (root, width) => {
    const x = d3
      .scaleLinear()
      .domain([0, device.taken.length * device.step])
      .range([CHART.left, width - CHART.right]);
    const y = drawSizeAxis(root, HEIGHT, d3.max(device.taken)),
      xOf = (step) => x(step * device.step);
    drawSeries(root, "live", device.in_use, xOf, y);
    drawSeries(root, "resident", device.taken, xOf, y);
    drawTimeAxis(root, x, y);
  });
  return [
    html(
      "div",
      { class: "controls" },
      legend("live", "in use"),
      legend("resident", "with what is reserved but unused"),
    ),
    picture.node,
  ];
}

function deviceLinesView(title, lines) {
  function place({ before_tracing, origin }) {
    if (before_tracing) return "allocated before the tracing, by lines that are not known";
    if (!origin) return "unknown code";
    return origin.file ? `${origin.file}:${origin.line ?? 0} in ${origin.function}` : origin.function;
  }
  const largest = d3.max(lines, (line) => line.bytes);
  const lineView = (line) =>
    html(
      "div",
      { class: "row" },
      html("span", { class: "amount" }, bytes(line.bytes), bar(line.bytes / largest)),
      " ",
      html("span", {}, place(line)),
    );
  return lines.length > 0 && [html("p", {}, title), lines.map(lineView)];
}

function deviceView(device) {
  return html(
    "div",
    { class: "device" },
    html("h3", {}, `${device.device} in ${device.process ?? "process"} ${device.pid}`),
    device.taken && deviceChart(device),
    disclosure({}, "Its lines", () => [
      deviceLinesView("At the peak:", device.peak_lines),
      deviceLinesView("At the end:", device.lines),
      !device.driver_only &&
        deviceLinesView(`Taken from the driver, outside ${device.allocator}:`, device.outside_lines),
    ]),
  );
}
