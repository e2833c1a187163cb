// The charts of a view: the whole recording, the states, and the waits for a CPU.

/** From the bottom up. Sleep would dwarf them. */
const DRAWN = ["run", "runqueue", "blocked", "iowait", "stopped", "unknown"];
const SHADES = 8;

/** How much of each slice has dumps, on average over the hosts that have any. @param {Host[]} shown */
function recordedBy(shown) {
  const counts = new Float64Array(slices.length);
  for (const host of shown) each(host.recorded, WHOLE, (slice, ns) => (counts[slice] += Number(ns > 0)));
  return bySlice(shown.map((host) => host.recorded), WHOLE).map((ns, slice) => ns / (counts[slice] || 1));
}

/** Each drawn state's time by slice, and the most threads that were in them together. @param {Row[]} members @param {Stretch} stretch @param {Float64Array} recorded */
function states(members, stretch, recorded) {
  const layers = DRAWN.map((state) => bySlice(members.map((row) => seriesOf(row, state)), stretch));
  const heights = recorded.map((length, at) => layers.reduce((ns, layer) => ns + (layer[at] || 0), 0) / (length || 1));
  return { layers, recorded, most: Math.max(...heights) };
}

/** @param {ReturnType<typeof states>} drawn @param {Scale} time @param {(threads: number) => number} y */
function stacked({ layers, recorded }, time, y) {
  const reached = new Float64Array(slices.length);
  return layers.map((layer, state) => {
    const bars = time.indexes.filter((at) => layer[at] > 0).map((at) => {
      const bottom = y(reached[at]);
      return time.bar(at, y((reached[at] += layer[at] / recorded[at])), bottom);
    });
    return bars.length > 0 && shape("path", { class: `fill ${DRAWN[state]}`, d: bars.join("") });
  });
}

/** @param {number} threads */
const average = (threads) => String(Number(threads.toPrecision(3)));

/** A plot of states, with a scale of round numbers. @param {View} view @param {Stretch} stretch @param {number} height */
function statePlot({ members, hosts: shown }, stretch, height) {
  const recorded = recordedBy(shown);
  const drawn = states(members, stretch, recorded);
  const [most, lines] = [drawn.most || 1, height < 100 ? 1 : 4];
  const power = 10 ** Math.floor(Math.log10(most / lines));
  const step = power * ([1, 2, 2.5, 5].find((digit) => digit * power * lines >= most) ?? 10);
  const count = Math.ceil(most / step);
  /** @param {number} threads */
  const y = (threads) => height - ((height - 14) * threads) / (count * step);
  /** @param {Stretch} within */
  const words = (within) => {
    const length = recorded.subarray(...within).reduce((a, b) => a + b);
    const [busy, idle] = [shown.map((host) => host.busy), shown.map((host) => host.idle)].map((all) => all.reduce((ns, series) => ns + sum(series, within), 0));
    const keys = DRAWN.flatMap((state, at) => {
      const ns = drawn.layers[at].subarray(...within).reduce((a, b) => a + b);
      const threads = average(ns / length);
      return ns === 0 ? [] : [tag("span", { class: `key ${state}` }, `${state} `, figure("span", ns), ns / length >= 0.001 && dim(` (${threads} thread${threads === "1" ? "" : "s"})`)), " "];
    });
    return [...keys, keys.length === 0 && "No thread was awake. ", busy + idle > 0 && dim(`CPUs ${percent(busy / (busy + idle))} busy`)];
  };
  return {
    stretch, recorded, height,
    /** @param {Scale} time */
    draw: (time) => [...Array.from({ length: count + 1 }, (_, at) => gridLine(time, y(at * step), average(at * step))), ...stacked(drawn, time, y)],
    /** @param {number} slice */
    describe: (slice) => words([slice, slice + 1]),
    rest: words(stretch),
  };
}

/** The numbers of the findings, and a tick for each slow episode, along the top. @param {View} view @param {Scale} time */
function flags(view, time) {
  const isVisible = visibility({ ...view, stretch: time.stretch });
  const findings = recording.findings.flatMap((finding, at) => {
    const isShown = (view.finding ?? finding) === finding && isVisible(finding.host, [...finding.victims, ...finding.culprits], stretchOf(finding));
    return finding.span && isShown ? [{ number: at + 1, from: time.x(finding.span[0]), to: time.x(finding.span[1]) }] : [];
  });
  let free = 0;
  const marks = findings.sort((a, b) => a.from - b.from).map(({ number, from, to }) => {
    const x = Math.max(from, free);
    free = x + 11;
    return shape("g", { class: "flag" }, shape("rect", { x: from, y: 9, width: Math.max(2, to - from), height: 2 }),
      shape("a", { href: addressOfFinding(number - 1), tabindex: -1 }, shape("text", { x, y: 8 }, `${number}`)));
  });
  const episodes = episodesIn({ ...view, stretch: time.stretch }).filter((episode) => !episode.isBackground).map((episode) => `M${time.x(episode.from).toFixed(1)} 19l-3 -7h6Z`);
  return [...marks, shape("path", { class: "flag", d: episodes.join("") })];
}

/** A finding narrows the rows to its own, and other times have others. @param {View} chosenView */
function overview(chosenView) {
  const choice = new URLSearchParams(chosenView.choice);
  choice.delete("finding");
  const view = currentView(choice);
  const plot = statePlot(view, WHOLE, 50);
  /** @param {Scale} time */
  const draw = (time) => {
    const [from, to] = [time.start(view.stretch[0]), time.x(slices[view.stretch[1] - 1].to)];
    return [...plot.draw(time), ...flags(view, time), shape("rect", { class: "chosen", x: from, y: 1, width: Math.max(2, to - from), height: 49 })];
  };
  return chart({ ...plot, id: "overview", title: "The whole recording", draw });
}

/** @param {View} view */
function stateChart(view) {
  const plot = statePlot(view, view.stretch, 170);
  const title = `Threads in each state but sleep, on average${view.row ? `: ${labelOf(view.row)}` : ""}`;
  const keys = [
    recording.findings.length > 0 && "A number with a line is a finding and its time: click the number to choose it. ",
    Boolean(recording.episodes?.length) && "▼ is a slow episode.",
  ];
  return chart({ ...plot, id: "states-chart", title, keys, draw: (time) => [...plot.draw(time), ...flags(view, time)] });
}

/** Each octave of waits is a row. @param {View} view */
function waitChart({ members, stretch, hosts: shown }) {
  const recorded = recordedBy(shown);
  const sums = ranked(members.map((row) => row.waits), stretch).sort((a, b) => b[0] - a[0]);
  if (sums.length === 0) return;
  const octaves = sums.map(([bound]) => ({ bound, counts: bySlice(members.map((row) => row.waits[bound] ?? []), stretch) }));
  const height = 130;
  const [low, high] = [Math.min(9, Math.log2(sums[sums.length - 1][0]) - 1), Math.max(20, Math.log2(sums[0][0]))];
  /** @param {number} ns */
  const y = (ns) => height - ((height - 12) * (Math.log2(ns) - low)) / (high - low);
  /** @param {number} count @param {number} at */
  const rate = (count, at) => (count * 1e9) / (recorded[at] || Infinity);
  const most = Math.max(...octaves.map(({ counts }) => Math.max(...counts.map(rate))));
  /** @param {number} shade */
  const opacity = (shade) => 0.15 + (0.85 * shade) / (SHADES - 1);
  /** @param {Scale} time */
  const draw = (time) => {
    const paths = Array.from({ length: SHADES }, () => "");
    for (const { bound, counts } of octaves) {
      for (const at of time.indexes.filter((at) => counts[at] > 0)) {
        paths[Math.round(((SHADES - 1) * Math.log1p(rate(counts[at], at))) / Math.log1p(most))] += time.bar(at, y(bound), y(bound / 2));
      }
    }
    const decades = [3, 4, 5, 6, 7, 8, 9, 10, 11].map((power) => 10 ** power).filter((ns) => ns <= 2 ** high);
    return [
      ...decades.map((ns) => gridLine(time, y(ns), rounded(ns).replace(/\.0+ /, " "))),
      ...paths.map((d, shade) => shape("path", { class: "fill runqueue", d, opacity: opacity(shade) })),
    ];
  };
  /** The band under the pointer, or without one the longest waits. @param {number} at @param {number} [pointer] */
  const describe = (at, pointer) => {
    const band = octaves.find(({ bound, counts }) => (pointer === undefined ? counts[at] > 0 : y(bound) <= pointer && pointer < y(bound / 2)));
    if (!band?.counts[at]) return [pointer === undefined ? "no waits" : "no waits of that length"];
    const words = `${counted(band.counts[at], "wait")} of ${rounded(band.bound / 2)} to ${rounded(band.bound)}, or ${average(rate(band.counts[at], at))} a second`;
    return [pointer === undefined && "the longest: ", words];
  };
  const shades = [1, 3, 5, 7].map((shade) => key("runqueue", average(Math.expm1((Math.log1p(most) * shade) / (SHADES - 1))), opacity(shade)));
  const rest = [counted(sums.reduce((count, bucket) => count + bucket[1], 0), "wait")];
  return chart({ id: "waits-chart", title: "Waits for a CPU, by length", stretch, recorded, height, draw, describe, keys: ["Waits a second: ", ...shades], rest });
}

/** A row's own states, each to its own scale. @param {Row[]} members @param {Scale} time */
function sparkline(members, time) {
  const recorded = bySlice([hosts[members[0].host].recorded], time.stretch);
  const drawn = states(members, time.stretch, recorded);
  return shape("svg", { class: "spark", width: time.right, height: 22, role: "img" },
    shape("title", {}, `Up to ${average(drawn.most)} threads awake, ${timeOf(time.stretch)}`),
    ...gaps(time, recorded, 22).map((gap) => (gap.querySelector("text")?.remove(), gap)),
    ...stacked(drawn, time, (threads) => 22 - (20 * threads) / Math.max(drawn.most, 0.01)));
}

/** @param {View} view */
function showCharts(view) {
  if (!recording.hasClock) return show("charts", tag("p", { class: "dim" }, "The recording has no clock, so it has no charts."));
  const hatching = shape("svg", { width: 0, height: 0, class: "patterns" },
    shape("pattern", { id: "hatching", width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" }, shape("rect", { width: 2, height: 6 })));
  show("charts", hatching, view.stretch[1] - view.stretch[0] < slices.length && overview(view), stateChart(view), waitChart(view));
}
