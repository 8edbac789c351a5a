// What the charts of memory over time have in common.
const CHART = { left: 64, right: 16, top: 32, bottom: 24 };

// Calls `draw` with the width whenever that changes, and once the picture is on the page.
function chartPicture(height, label, draw) {
  const picture = svg("svg", { class: "chart", height, role: "img", "aria-label": label });
  const node = html("div", {}, picture);
  const redraw = () => {
    picture.replaceChildren();
    draw(d3.select(picture), Math.max(node.clientWidth, CHART.left + CHART.right + 1));
  };
  addEventListener("resize", redraw);
  addEventListener("DOMContentLoaded", redraw);
  return { node, redraw };
}

// Draws the axis, and returns the scale from bytes to pixels.
function drawSizeAxis(root, height, most) {
  const unit = 1024 ** unitOf(most);
  const scale = d3
    .scaleLinear()
    .domain([0, (most || 1) / unit])
    .nice(5)
    .range([height - CHART.bottom, CHART.top]);
  root
    .append("g")
    .attr("transform", `translate(${CHART.left},0)`)
    .call(
      d3
        .axisLeft(scale)
        .ticks(5)
        .tickFormat((size) => `${size} ${UNITS[unitOf(most)]}`),
    );
  return (size) => scale(size / unit);
}

function drawTimeAxis(root, x, y) {
  const [left, right] = x.range();
  root
    .append("g")
    .attr("transform", `translate(0,${y(0)})`)
    .call(
      d3
        .axisBottom(x)
        .ticks((right - left) / 90)
        .tickFormat((time) => `${time} s`),
    );
}

// `points` has a size for each step, and `xOf` gives the pixel at which a step begins. The series "live" is
// an area, and any other a line.
function drawSeries(root, name, points, xOf, y) {
  const area = d3
    .area()
    .curve(d3.curveStepAfter)
    .x((_, step) => xOf(step))
    .y0(y(0))
    .y1(y);
  // A resident size of 0 has not been measured yet.
  const shape = name === "live" ? area : area.lineY1().defined((size) => size > 0 || name !== "resident");
  return root
    .append("path")
    .attr("class", name)
    .attr("d", shape([...points, points.at(-1)]));
}

const legend = (name, text) => html("span", { class: `legend ${name}` }, text);
