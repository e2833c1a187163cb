// Figures and times as people read them. Figures are rounded as in the terminal.

/** @typedef {"ns" | "count" | "bytes"} Unit */

/** @type {Record<Unit, [number, string][]>} */
const STEPS = {
  ns: [[1, " ns"], [1e3, " µs"], [1e6, " ms"], [1e9, " s"], [3600e9, " h"], [86400e9, " d"]],
  count: [[1, ""], [1e3, "k"], [1e6, "M"], [1e9, "G"], [1e12, "T"]],
  bytes: [[1, " B"], [2 ** 10, " KiB"], [2 ** 20, " MiB"], [2 ** 30, " GiB"]],
};

/** Three digits and a unit. @param {number} value @param {Unit} unit */
function rounded(value, unit = "ns") {
  if (Number.isNaN(value)) return "n/a";
  if (unit === "count" && value < 10_000) return String(value);
  const [size, name] = STEPS[unit].findLast(([size]) => value >= size * 0.9995) ?? STEPS[unit][0];
  const scaled = value / size;
  return scaled.toFixed(size === 1 || scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2) + name;
}

const GROUPED = new Intl.NumberFormat("en");

/** @param {number} value @param {Unit} unit */
const exact = (value, unit = "ns") =>
  Number.isNaN(value) ? "It could not be measured" : `${GROUPED.format(value)} ${unit === "count" ? "" : unit}`.trim();

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(share < 0.00995 ? 2 : share < 0.0995 ? 1 : 0)}%`;

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${GROUPED.format(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/** @typedef {{ offset: number, zone: string }} Zone */

/** The date, the time of day, and its milliseconds. @param {number} ms @param {Zone} zone */
function clock(ms, { offset }) {
  const [date, time, fraction] = new Date(Math.round(ms) + offset * 1000).toISOString().split(/[T.Z]/);
  return { date, time, precise: `${time}.${fraction}` };
}

/** @param {number} from @param {number} to @param {Zone} zone */
function between(from, to, zone) {
  const [start, end] = [clock(from, zone), clock(to, zone)];
  const form = to - from < 60_000 && (from % 1000 || to % 1000) ? "precise" : "time";
  return `${start.date} ${start[form]} to ${start.date === end.date ? "" : `${end.date} `}${end[form]} ${zone.zone}`;
}
