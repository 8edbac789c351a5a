// The findings, each with a drawing of the block's life or of who waits for whom, and the ranks of jobs.
function lifeView(finding) {
  const names = {
    earlier_alloc_stack: "earlier block allocated",
    earlier_free_stack: "earlier block freed",
    alloc_stack: "allocated",
    free_stack: "freed",
    stack: finding.kind,
  };
  const keys = Object.keys(names).filter((key) => finding.moments[key]);
  const stepView = (key) =>
    html(
      "li",
      {},
      names[key],
      html(
        "div",
        { class: "faint" },
        `${finding.moments[key].time.toFixed(4)} s, thread ${finding.moments[key].tid}`,
      ),
    );
  return keys.length > 1 && finding.kind !== "leak" && html("ol", { class: "life" }, keys.map(stepView));
}

// A party is a task, a thread, or with a tid of 0 any thread of a process.
function partyName(party, hasSeveralProcesses) {
  if (party.isTask) return `task ${party.name}`;
  if (!party.tid || (hasSeveralProcesses && party.tid === party.pid)) return `process ${party.pid}`;
  const thread = `thread ${party.tid}${party.name ? ` (${party.name})` : ""}`;
  return hasSeveralProcesses ? `${thread} of process ${party.pid}` : thread;
}

// Returns the parties, which are the waiters and then those whom they wait for, and the waits between them.
function waitsOf(waiters) {
  const parties = waiters.map((waiter) => ({ ...waiter, isTask: Boolean(waiter.task) })),
    waits = new Map();
  const isSame = (party, wanted) => {
    if (party.isTask || wanted.isTask) return party.isTask === wanted.isTask && party.name === wanted.name;
    return wanted.tid ? party.tid === wanted.tid : party.pid === wanted.pid;
  };
  waiters.forEach((waiter, from) => {
    for (const awaited of waiter.waits_on ?? []) {
      const wanted = waiter.task ? { isTask: true, name: awaited, pid: waiter.pid } : awaited;
      const isGone = waiter.owner_gone && wanted.tid === waiter.owner;
      let to = parties.findIndex(
        (party) => Boolean(party.isGone) === Boolean(isGone) && isSame(party, wanted),
      );
      if (to < 0) to = parties.push({ ...wanted, isGone }) - 1;
      waits.set(`${from} ${to}`, { from, to, isUncertain: waiter.owner_uncertain });
    }
  });
  return { parties, waits: [...waits.values()] };
}

// The parties stand in a column. Arrows that lead down run on its right, and those that lead up on its left.
function waitGraph(waiters) {
  const MOST_PARTIES = 12,
    WIDTH = 400,
    SIDE = 48,
    BOX = 58,
    PITCH = 72,
    LETTERS = 44;
  const { parties, waits } = waitsOf(waiters),
    shown = parties.slice(0, MOST_PARTIES);
  if (!waits.length) return null;
  const hasSeveralProcesses = new Set(parties.map((party) => party.pid)).size > 1;

  function boxView(party, index) {
    const state = party.waits_for ? `waits for: ${party.waits_for}` : party.isGone && "is gone";
    const lines = [partyName(party, hasSeveralProcesses), state, party.at && `at ${party.at}`].filter(
      Boolean,
    );
    const firstLine = PITCH * index + BOX / 2 + 13 - 8 * lines.length;
    return svg(
      "g",
      { class: party.waits_for ? "party" : "party outside" },
      svg("rect", { x: SIDE, y: PITCH * index + 1, width: WIDTH - 2 * SIDE, height: BOX, rx: 6 }),
      lines.map((text, row) => svg("text", { x: WIDTH / 2, y: firstLine + 16 * row }, cut(text, LETTERS))),
    );
  }

  function arrowView({ from, to, isUncertain }) {
    const x = to >= from ? WIDTH - SIDE : SIDE,
      direction = to >= from ? 1 : -1;
    const start = PITCH * from + BOX / 2 + 10 * direction,
      end = PITCH * to + BOX / 2 - 10 * direction;
    const bend = x + direction * Math.min(32 + 8 * Math.abs(to - from), 60);
    const words = [from, to].map((index) => partyName(parties[index], hasSeveralProcesses));
    return svg(
      "path",
      {
        class: isUncertain ? "edge uncertain" : "edge",
        d: `M${x},${start} C${bend},${start} ${bend},${end} ${x},${end}`,
      },
      svg("title", {}, words.join(isUncertain ? " may wait for " : " waits for ")),
    );
  }

  const head = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
    svg("path", { d: "M0,0 L8,4 L0,8 z" }),
  );
  const arrows = waits.filter(({ from, to }) => from < MOST_PARTIES && to < MOST_PARTIES).map(arrowView);
  return [
    svg(
      "svg",
      {
        class: "graph",
        viewBox: `0 0 ${WIDTH} ${PITCH * shown.length - 10}`,
        role: "img",
        "aria-label": "Who waits for whom",
      },
      head,
      shown.map(boxView),
      arrows,
    ),
    parties.length > shown.length && faint(`${parties.length - shown.length} more are not drawn.`),
  ];
}

function findingView(finding, passage) {
  const [headline, ...lines] = passage.filter((line, index) => index > 0 || line.text);
  // The drawing goes between the lines that describe the finding and the first that show its details.
  const end = lines.findIndex((line) => !line.text);
  return html(
    "article",
    { class: finding.severity },
    html("h3", {}, spansView(headline)),
    textView(lines.slice(0, end), { margin: 2 }),
    faint(`seen ${counted(finding.count, "time")} on ${finding.hosts.join(", ")}`),
    lifeView(finding),
    waitGraph(finding.waiters),
    textView(lines.slice(end), { margin: 2 }),
  );
}

// The text has only the largest leaks, and they are the last findings.
function findingViews() {
  const passages = passagesOf("finding"),
    rest = data.findings.slice(passages.length);
  const briefView = (finding) => disclosure({}, finding.message, () => wholeStackView(finding.stack));
  return [
    passages.map((passage, index) => findingView(data.findings[index], passage)),
    rest.length > 0 &&
      disclosure({ id: "smaller-leaks", class: "tree" }, counted(rest.length, "smaller leak"), () =>
        rest.map(briefView),
      ),
  ];
}

// Such as "0–2, 5".
function rankList(ranks) {
  const runs = [];
  for (const rank of ranks) {
    if (runs.at(-1)?.last === rank - 1) runs.at(-1).last = rank;
    else runs.push({ first: rank, last: rank });
  }
  const list = runs.map(({ first, last }) => (first === last ? first : `${first}–${last}`)).join(", ");
  return `${ranks.length === 1 ? "Rank" : "Ranks"} ${list}`;
}

function jobView(job) {
  function groupView(group) {
    const state = group.collective ? `in ${group.collective}` : "outside any collective";
    const title = [
      html("b", {}, rankList(group.ranks)),
      `: ${group.dead ? "dead" : state}`,
      group.at && `, at ${group.at}`,
    ];
    const where = `Rank ${group.ranks[0]}: ${group.process ?? "process"} ${group.pid} on ${group.host}`;
    return disclosure({}, title, () => [html("div", { class: "faint" }, where), wholeStackView(group.stack)]);
  }
  return html(
    "div",
    { class: "job tree" },
    html("h3", {}, `A job of ${counted(job.size, "rank")}`),
    job.groups.map(groupView),
    job.missing.length > 0 && html("p", {}, html("b", {}, rankList(job.missing)), ": in no recording"),
  );
}
