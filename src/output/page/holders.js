// What holds each process's memory, as a tree: the process, what the holders' paths have in common, each
// holder, and its contents. A branch shows no sum, because holders can share memory.
function holderView(holder, largest) {
  const kind = facts(holder.holder_type, holder.length && `length ${count(holder.length)}`);
  const title = html(
    "div",
    { class: "row" },
    html("span", { class: "amount" }, bytes(holder.bytes), bar(holder.bytes / largest)),
    " ",
    html(
      "span",
      {},
      html("code", {}, holder.path),
      " ",
      faint(kind),
      holder.grown > 0 && html("b", {}, ` +${bytes(holder.grown)}`),
    ),
  );
  const contentView = (content) =>
    html(
      "div",
      { class: "row" },
      html("span", { class: "amount" }, bytes(content.bytes), bar(content.bytes / holder.bytes)),
      " ",
      html("span", {}, `${count(content.count)} × ${content.type}`),
    );
  const sharer = holder.shared_with ? ` with ${holder.shared_with}` : "";
  return disclosure({ class: "entry holder" }, title, () => [
    html("p", {}, holder.message, holder.shared > 0 && ` ${bytes(holder.shared)} of it is shared${sharer}.`),
    holder.contents.map(contentView),
    html("p", { class: "advice" }, holder.hint),
  ]);
}

// Only a path in code has steps, such as "app", ".cache" and "['a.b']". A description is a single one.
const stepsOf = (holder) =>
  /^[\w.]+($|[.[])/.test(holder.path) ? holder.path.match(/\[[^\]]*\]?|\.?[^.[]*/g) : [holder.path];

// The holders have their first `depth` steps in common.
function branchViews(holders, depth, largest) {
  const groups = groupBy(holders, (holder) => stepsOf(holder)[depth] || holder);
  return [...groups.values()].map((group, index) => {
    if (group.length === 1) return holderView(group[0], largest);
    const steps = stepsOf(group[0]);
    let common = depth + 1;
    while (steps[common] && group.every((holder) => stepsOf(holder)[common] === steps[common])) common++;
    const title = [
      html("code", {}, steps.slice(0, common).join("")),
      " ",
      faint(counted(group.length, "holder")),
    ];
    return html(
      "details",
      { open: index === 0 && "" },
      html("summary", {}, title),
      branchViews(group, common, largest),
    );
  });
}

function holderViews() {
  const weight = ({ holders }) => holders[0].grown || 0,
    size = ({ holders }) => holders[0].bytes;
  const processes = [...data.holders].sort((a, b) => weight(b) - weight(a) || size(b) - size(a));
  return processes.map(({ pid, name, holders }, index) =>
    html(
      "details",
      { class: "tree", open: index === 0 && "" },
      html(
        "summary",
        {},
        html("b", {}, `${name ?? "process"} ${pid}`),
        " ",
        faint(counted(holders.length, "holder")),
      ),
      branchViews(
        holders,
        0,
        d3.max(holders, (holder) => holder.bytes),
      ),
    ),
  );
}
