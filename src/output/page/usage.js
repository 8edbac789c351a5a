// Works out the profile for what has been picked. page_recordings.h describes the data.
//
// A *pick* has a `recording`, a `process` of that, and a `range` of its slices, from the first to before the
// second. Each is null for all. Recordings have clocks of their own, so a range is always within one.
const recordings = data.recordings;
recordings.forEach((recording, index) => {
  const { total, processes } = recording;
  recording.title = `Recording ${index + 1}`;
  recording.sliceTime = recording.step * data.steps_in_a_slice;
  recording.sliceCount = Math.ceil(total.live.length / data.steps_in_a_slice);
  processes.forEach((process, place) => {
    process.track ??= total;
    process.title = `${process.name ?? "process"} ${process.pid}${process.rank ? `, ${process.rank}` : ""}`;
    // Steps of the golden angle keep any number of hues apart.
    process.colour = d3.hcl(50 + 137.5 * place, 60, place % 2 ? 52 : 64).toString();
  });
});

const stacks = d3
  .range(0, data.rows.length, 2)
  .map((at) => ({ path: pathOf(data.rows[at]), origin: frames[data.rows[at + 1]] }));

// `needsOneRecording` marks those that are of one moment, and `needsBlocks` those that page faults cannot
// tell.
const MEASURES = [
  { name: "peak", title: "At the peak", format: bytes },
  { name: "end", title: "At the end", format: bytes, needsOneRecording: true },
  { name: "growth", title: "Grown", format: bytes, needsOneRecording: true },
  { name: "left", title: "Left by ended processes", format: bytes, needsBlocks: true },
  { name: "allocated", title: "Bytes allocated", format: bytes, needsBlocks: true },
  { name: "allocations", title: "Allocations", format: count, needsBlocks: true },
  { name: "shortLived", title: "Short-lived", format: count, needsBlocks: true },
];

const recordingsOf = (pick) => (pick.recording ? [pick.recording] : recordings);
const trackOf = (pick, recording) => pick.process?.track ?? recording.total;

function measuresOf(pick) {
  const hasBlocks = recordingsOf(pick).every((recording) => !recording.is_of_growth);
  return MEASURES.filter(
    (measure) => (pick.recording || !measure.needsOneRecording) && (hasBlocks || !measure.needsBlocks),
  );
}

function* changesOf(slice) {
  const FIELDS = 7;
  for (let at = 0; at < slice.changes.length; at += FIELDS) {
    const [row, live, atPeak, allocated, allocations, shortLived, left] = slice.changes.slice(
      at,
      at + FIELDS,
    );
    yield { row, live, atPeak, allocated, allocations, shortLived, left };
  }
}

function overlaps(track, range) {
  const [first, end] = range.map((slice) => slice * data.steps_in_a_slice);
  return track.first_step < end && track.first_step + track.live.length > first;
}

const noValues = () => Object.fromEntries(MEASURES.map(({ name }) => [name, 0]));

// Returns the `values` of each stack, and the size and the time of the `peak`.
function measureTrack(recording, track, [first, end]) {
  const values = stacks.map(noValues),
    peak = { size: 0, time: first * recording.sliceTime };
  if (!overlaps(track, [first, end])) return { values, peak };

  for (const slice of track.slices.filter(({ index }) => index < first)) {
    for (const { row, live } of changesOf(slice)) values[row].end += live;
  }
  // Unless a slice rises above it, the peak is what there was at the start of the range.
  for (const value of values) value.peak = value.end;
  peak.size = totalOf(values, "end");
  const slices = track.slices.filter(({ index }) => index >= first && index < end);
  const highest = slices.reduce((best, slice) => (slice.peak > best.peak ? slice : best), {
    peak: peak.size,
  });

  for (const slice of slices) {
    if (slice === highest) {
      Object.assign(peak, { size: slice.peak, time: slice.time });
      for (const value of values) value.peak = value.end;
    }
    for (const change of changesOf(slice)) {
      const value = values[change.row];
      if (slice === highest) value.peak += change.atPeak;
      value.end += change.live;
      value.growth += change.live;
      for (const name of ["allocated", "allocations", "shortLived", "left"]) value[name] += change[name];
    }
  }
  return { values, peak };
}

// Of several recordings, the peak is the highest that any had. What was allocated or left adds up.
function measurePick(pick) {
  const values = stacks.map(noValues);
  let peak = { size: -1 };
  for (const recording of recordingsOf(pick)) {
    const part = measureTrack(recording, trackOf(pick, recording), pick.range ?? [0, Infinity]);
    const isHighest = part.peak.size > peak.size;
    if (isHighest) peak = { ...part.peak, recording };
    part.values.forEach((value, row) => {
      for (const { name } of MEASURES) {
        if (name !== "peak") values[row][name] += value[name];
        else if (isHighest) values[row].peak = value.peak;
      }
    });
  }
  return { values, peak };
}

const totalOf = (values, name) => d3.sum(values, (value) => value[name]);
const timeOfSlice = (recording, slice) =>
  recording.start + Math.min(slice * recording.sliceTime, recording.total.live.length * recording.step);
