// Tables that sort by any column. A narrow window shows only the first column and the chosen measure.
//
// A column has a `name`, a `title` and a `format`. A row has its `values` by those names, a `title` that it
// is sorted by in the first column, and the `cell` that is shown there.
function tableView(id, firstTitle, noun, shownAtFirst) {
  const table = html("table", { id }),
    footer = html("p", {});
  let rows,
    columns,
    chosen,
    sorted,
    isAscending,
    showsAll = false;

  const classOf = (name) => (name === chosen ? "chosen" : "other");

  function sortBy(name) {
    isAscending = name === sorted ? !isAscending : name === "title";
    sorted = name;
    draw();
    table.querySelector("[aria-sort] button").focus();
  }

  function heading({ name, title }) {
    const order = isAscending ? "ascending" : "descending";
    return html(
      "th",
      { class: name !== "title" && classOf(name), "aria-sort": name === sorted && order },
      button({}, () => sortBy(name), title),
    );
  }

  const rowView = (row) =>
    html(
      "tr",
      {},
      html("td", {}, row.cell()),
      columns.map(({ name, format }) =>
        html("td", { class: classOf(name) }, signed(row.values[name], format)),
      ),
    );

  function showAll() {
    showsAll = true;
    draw();
  }

  function draw() {
    const byTitle = new Intl.Collator("en", { numeric: true }).compare;
    const compare = (a, b) =>
      sorted === "title" ? byTitle(a.title, b.title) : a.values[sorted] - b.values[sorted];
    rows.sort((a, b) => (isAscending ? compare(a, b) : compare(b, a)));
    const shown = showsAll ? rows : rows.slice(0, shownAtFirst);
    table.replaceChildren(
      html("thead", {}, html("tr", {}, [{ name: "title", title: firstTitle }, ...columns].map(heading))),
      html("tbody", {}, shown.map(rowView)),
    );
    footer.replaceChildren();
    if (shown.length < rows.length) {
      footer.append(
        faint(`The first ${shownAtFirst} of ${counted(rows.length, noun)}. `),
        button({ id: `all-${id}` }, showAll, "Show all"),
      );
    }
  }

  // The order stays until another measure is chosen.
  function update(newRows, newColumns, measure) {
    [rows, columns] = [newRows, newColumns];
    const isSortedColumnGone = sorted !== "title" && !columns.some(({ name }) => name === sorted);
    if (measure.name !== chosen || isSortedColumnGone) [sorted, isAscending] = [measure.name, false];
    chosen = measure.name;
    draw();
  }
  return { node: html("div", {}, html("div", { class: "wide" }, table), footer), update };
}

// One row for each origin: a line of the user's own code, or where a stack has none, the allocator's caller.
function lineRows(values, measures) {
  const rows = [...groupBy(d3.range(stacks.length), (row) => stacks[row].origin)].map(([frame, members]) => ({
    title: `${frame.shortPlace} ${frame.name}`,
    values: Object.fromEntries(
      measures.map(({ name }) => [name, d3.sum(members, (row) => values[row][name])]),
    ),
    cell: () => [
      html("span", { class: frame.isOwn ? "own" : false, title: frame.place }, frame.shortPlace),
      " ",
      faint(frame.name),
    ],
  }));
  return rows.filter((row) => measures.some(({ name }) => row.values[name]));
}
