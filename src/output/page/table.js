// One row for each line of the user's own code, or where a stack has none, for the allocator's caller.
function tableView() {
  const SHOWN = 100, names = Object.keys(measures);
  const table = html("table", { id: "lines" }), note = html("p", { class: "faint" });
  let column = names[0], isAscending = false;

  function addUp() {
    const rows = new Map();
    for (const stack of stacks) {
      const frame = stack.path.findLast((other) => other.isOwn) ?? stack.path.findLast((other) => !other.isRuntime) ?? stack.path.at(-1);
      if (!rows.has(frame)) rows.set(frame, { frame, where: `${frame.shortPlace} ${frame.name}`, ...Object.fromEntries(names.map((name) => [name, 0])) });
      for (const name of names) rows.get(frame)[name] += stack[name];
    }
    return [...rows.values()].filter((row) => names.some((name) => row[name]));
  }

  function heading(name, title) {
    const button = html("button", {}, title);
    button.onclick = () => {
      isAscending = name === column ? !isAscending : name === "where";
      column = name;
      update();
      table.querySelector("[aria-sort] button").focus();
    };
    return html("th", name === column ? { "aria-sort": isAscending ? "ascending" : "descending" } : {}, button);
  }

  const cell = (row, name) => html("td", {}, row[name] < 0 && "−", measures[name].format(Math.abs(row[name])));
  const rowView = (row) => html("tr", {},
    html("td", { class: row.frame.isOwn ? "own" : "", title: row.frame.place }, row.frame.shortPlace, " ", html("span", { class: "faint" }, row.frame.name)),
    names.map((name) => cell(row, name)));

  function update(measure) {
    if (measure) [column, isAscending] = [measure, false];
    const rows = addUp().sort((a, b) => (isAscending ? d3.ascending : d3.descending)(a[column], b[column]));
    table.replaceChildren(html("thead", {}, html("tr", {}, heading("where", "Where"), names.map((name) => heading(name, measures[name].title)))),
      html("tbody", {}, rows.slice(0, SHOWN).map(rowView)));
    note.textContent = rows.length > SHOWN ? `The first ${SHOWN} of ${count(rows.length)} lines.` : "";
  }
  return { node: html("section", {}, html("h2", {}, "By line"), html("div", { class: "wide" }, table), note), update };
}
