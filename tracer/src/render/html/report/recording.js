// The recording, as `payload.rs` packs it, and sums over it. A figure that could not be measured is NaN.

/** The index of a slice, and then the values from that one on. @typedef {(number | null)[]} Series */
/** @typedef {Record<number, Series>} Parts */
/** The first slice, and the one after the last. @typedef {[number, number]} Stretch */
/** @typedef {{ key: string, heading: string, help: string, unit: Unit, importance: number }} Column */
/** @typedef {Zone & { from: number, to: number }} Slice */
/** @typedef {{ name: string, recorded: Series, busy: Series, idle: Series }} Host */
/** @typedef {{ name: string, row: number | null, family: { group: number, comm: string, head: string } | null }} Culprit */
/** @typedef {{ span: [number, number] | null, host: number, victims: number[], culprits: number[] }} Finding */
/** @typedef {{ name: string, host: number, rows: number[], count: Series, ns: Series, queued: Series, p50: Series, p99: Series, oldest: Series }} Service */
/** @typedef {{ host: number, rows: number[], path: number[], times: [number, number][] }} Stack */
/**
 * @typedef {{ name: string, id: number | null, host: number, cgroup: string | null, pod: string | null, parent: number | null,
 *   flag: string | null, note: string | null, figures: Series[], waits: Parts, waitedFor: Parts, wokenBy: Parts, sleptOn: Parts }} Row
 */
/**
 * @typedef {{ from: number, ns: number, host: number, rows: number[], others: number[], who: string, cause: string,
 *   isOngoing: boolean, isBackground: boolean, chains: string | null }} Episode
 */
/**
 * @typedef {{ command: string, window: (string | null)[], ids: string, hasClock: boolean, canBeCut: boolean, hasBlame: boolean,
 *   by: string, sort: string, top: number | null, columns: Column[], sleepKinds: string[], slices: Slice[], hosts: Host[], rows: Row[],
 *   culprits: Culprit[], findings: Finding[], services: Service[], stacks: { names: string[], all: Stack[] }, episodes: Episode[] | null }} Recording
 */

/** @returns {Promise<Recording>} */
function unpack() {
  const text = atob(part("recording").textContent ?? "");
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const recording = await unpack();
const { slices, rows, hosts, columns } = recording;
const rowIndex = new Map(rows.map((row, at) => [row, at]));
const columnIndex = new Map(columns.map((column, at) => [column.key, at]));
/** Together they hold every thread's time, once. */
const topRows = rows.filter((row) => row.parent === null);
/** @type {Stretch} */
const WHOLE = [0, slices.length];

/** @param {Row} row @param {string} key */
const seriesOf = (row, key) => row.figures[columnIndex.get(key) ?? -1] ?? [];

/** @param {Series} series @param {Stretch} stretch @param {(slice: number, value: number) => void} visit */
function each(series, [first, end], visit) {
  const start = (series[0] ?? 0) - 1;
  for (let at = Math.max(1, first - start), stop = Math.min(series.length, end - start); at < stop; at++) {
    visit(start + at, series[at] ?? NaN);
  }
}

/** @param {Series} series @param {Stretch} stretch */
function sum(series, [first, end]) {
  const start = (series[0] ?? 0) - 1;
  let total = 0;
  for (let at = Math.max(1, first - start), stop = Math.min(series.length, end - start); at < stop; at++) total += series[at] ?? NaN;
  return total;
}

/** Each slice's sum of several series. @param {Series[]} all @param {Stretch} stretch */
function bySlice(all, stretch) {
  const sums = new Float64Array(slices.length);
  for (const series of all) each(series, stretch, (slice, value) => (sums[slice] += value));
  return sums;
}

/** Each key with its sum, the largest first. @param {Parts[]} all @param {Stretch} stretch */
function ranked(all, stretch) {
  /** @type {Map<number, number>} */
  const sums = new Map();
  for (const parts of all) {
    for (const key in parts) sums.set(+key, (sums.get(+key) ?? 0) + sum(parts[key], stretch));
  }
  return [...sums].filter(([, value]) => value > 0).sort((a, b) => b[1] - a[1]);
}

const ACTIVE = ["run", "runqueue", "blocked", "iowait"];

/** A figure of some rows together. @param {Row[]} members @param {string} key @param {Stretch} stretch @returns {number} */
function total(members, key, stretch) {
  if (key === "active") return ACTIVE.reduce((ns, state) => ns + (total(members, state, stretch) || 0), 0) || total(members, "cpu", stretch);
  if (key === "p99_wait") return p99(members, stretch);
  if (key === "rss") return Math.max(...bySlice(members.map((row) => seriesOf(row, key)), stretch));
  if (key !== "max_wait") return members.reduce((value, row) => value + sum(seriesOf(row, key), stretch), 0);
  let most = 0;
  for (const row of members) each(seriesOf(row, key), stretch, (_, value) => (most = Math.max(most, value)));
  return most;
}

/** @param {Row[]} members @param {Stretch} stretch */
function p99(members, stretch) {
  const buckets = ranked(members.map((row) => row.waits), stretch).sort((a, b) => b[0] - a[0]);
  let above = Math.floor(buckets.reduce((count, bucket) => count + bucket[1], 0) / 100);
  const bucket = buckets.find(([, count]) => (above -= count) < 0);
  return Math.min(bucket?.[0] ?? 0, total(members, "max_wait", stretch));
}

/** The slices that overlap a time. @param {number} from @param {number} to @returns {Stretch | undefined} */
function overlapping(from, to) {
  // An interval's start is worked out from its end, which is stored to the millisecond.
  const slack = Math.min(2, (to - from) / 4);
  const first = slices.findIndex((slice) => slice.to > from + slack);
  const last = slices.findLastIndex((slice, at) => Math.max(slice.from, slices[at - 1]?.to ?? -Infinity) < to - slack);
  return first >= 0 && last >= first ? [first, last + 1] : undefined;
}

/** @param {Stretch} stretch */
const timeOf = ([first, end]) => between(slices[first].from, slices[end - 1].to, slices[end - 1]);

/** @param {Row} row */
const labelOf = (row) => (row.id === null ? row.name : `${row.name} (${row.id})`);
