// What every chart shares: its axis of time, its gaps, its readout, and choosing a stretch by pointer or by keys.

const [LEFT, RIGHT, AXIS] = [62, 12, 34];
const [SECOND, MINUTE, HOUR, DAY] = [1e3, 60e3, 3600e3, 86400e3];
const TICKS = [1, 5, 10, 50, 100, 200, 500, ...[1, 2, 5, 10, 15, 30].flatMap((n) => [n * SECOND, n * MINUTE]), ...[1, 2, 3, 6, 12].map((n) => n * HOUR)].sort((a, b) => a - b);

/** Maps a stretch to pixels. @param {Stretch} stretch @param {number} left @param {number} right */
function scale(stretch, left, right) {
  const [from, to] = [slices[stretch[0]].from, slices[stretch[1] - 1].to];
  /** @param {number} ms */
  const x = (ms) => left + ((right - left) * (Math.min(to, Math.max(from, ms)) - from)) / (to - from || 1);
  /** Hosts cut at different moments, so a slice may begin before the last has ended. @param {number} at */
  const start = (at) => x(Math.max(slices[at].from, at > stretch[0] ? slices[at - 1].to : from));
  const indexes = Array.from({ length: stretch[1] - stretch[0] }, (_, at) => stretch[0] + at);
  /** A rectangle of a path, as wide as a slice. @param {number} at @param {number} top @param {number} bottom */
  const bar = (at, top, bottom) =>
    `M${start(at).toFixed(2)} ${top.toFixed(2)}H${Math.max(x(slices[at].to), start(at) + 0.5).toFixed(2)}V${bottom.toFixed(2)}H${start(at).toFixed(2)}Z`;
  return { stretch, from, to, left, right, x, start, indexes, bar };
}
/** @typedef {ReturnType<typeof scale>} Scale */

/** Each tick is at a round time of its zone. @param {Scale} time @param {number} y */
function timeAxis(time, y) {
  const least = ((time.to - time.from) * 95) / (time.right - time.left);
  const step = TICKS.find((ms) => ms >= least) ?? Math.ceil(least / DAY) * DAY;
  const shift = slices[time.stretch[0]].offset * SECOND;
  const ticks = [];
  let lastDay = "";
  for (let ms = Math.ceil((time.from + shift) / step) * step - shift; ms <= time.to; ms += step) {
    const zone = slices.find((slice) => slice.to >= ms) ?? slices[0];
    const { date, time: seconds, precise } = clock(ms, zone);
    const [x, day] = [time.x(ms), `${date} ${zone.zone}`];
    const anchor = x > time.right - 45 ? "end" : "middle";
    ticks.push(shape("g", { class: "tick", "text-anchor": anchor },
      shape("line", { x1: x, x2: x, y1: y, y2: y + 4 }),
      shape("text", { x, y: y + 16 }, step < SECOND ? precise : seconds),
      day !== lastDay && shape("text", { x, y: y + 29 }, day)));
    lastDay = day;
  }
  return ticks;
}

/** @param {Scale} time @param {number} y @param {string} label */
const gridLine = (time, y, label) =>
  shape("g", { class: "grid" }, shape("line", { x1: time.left, x2: time.right, y1: y, y2: y }), shape("text", { x: time.left - 6, y: y + 4 }, label));

/** Hatches the time that has no dumps: all of the height, or a band for a slice that lacks some. @param {Scale} time @param {Float64Array} recorded @param {number} height */
function gaps(time, recorded, height) {
  const [whole, partly] = [/** @type {[number, number][]} */ ([]), /** @type {string[]} */ ([])];
  let reached = time.from;
  for (const at of time.indexes.filter((at) => recorded[at] > 0)) {
    if (slices[at].from > reached + 5) whole.push([time.x(reached), time.x(slices[at].from)]);
    if (recorded[at] / 1e6 < 0.98 * (slices[at].to - Math.max(reached, slices[at].from)) - 5) partly.push(time.bar(at, 0, 10));
    reached = slices[at].to;
  }
  if (time.to > reached + 5) whole.push([time.x(reached), time.right]);
  return [
    shape("path", { class: "gap", d: partly.join("") }),
    ...whole.map(([from, to]) => shape("g", { class: "gap" },
      shape("rect", { x: from, width: Math.max(2, to - from), height }),
      to - from > 90 && shape("text", { x: (from + to) / 2, y: height / 2 + 4 }, "not recorded"))),
  ];
}

/** @param {string} state @param {string} words */
const key = (state, words, opacity = 1) => tag("span", { class: `key ${state}`, style: `--opacity:${opacity}` }, words);

/**
 * @typedef {object} Plot
 * @property {string} id
 * @property {string} title
 * @property {Stretch} stretch
 * @property {Float64Array} recorded how much of each slice has dumps
 * @property {number} height
 * @property {(time: Scale) => Child[]} draw
 * @property {(slice: number, y?: number) => Child[]} describe `y` is where the pointer is
 * @property {Child[]} [keys] what the marks mean
 * @property {Child[]} rest what the readout says while no slice is pointed at
 */

/** @param {Plot} plot */
function chart({ id, title, stretch, recorded, height, draw, describe, keys, rest }) {
  const width = document.body.clientWidth - 28;
  const time = scale(stretch, LEFT, width - RIGHT);
  const brush = shape("rect", { class: "brush", height, width: 0 });
  const readout = tag("p", { class: "readout", "aria-live": "polite" }, ...rest);
  const label = `${title}. The arrow keys step, with Shift they mark a stretch, and Enter chooses it`;
  const svg = shape("svg", { width, height: height + AXIS, tabindex: 0, role: "application", "aria-label": label, "data-key": id },
    ...gaps(time, recorded, height), ...draw(time), ...timeAxis(time, height), brush);

  /** The slice that is pointed at, and where the marking began. */
  let [cursor, anchor, isDragging] = [-1, -1, false];
  /** @returns {Stretch} */
  const marked = () => [Math.min(cursor, anchor), Math.max(cursor, anchor) + 1];
  /** @param {number} at @param {boolean} extend @param {number} [y] */
  const move = (at, extend, y) => {
    cursor = Math.min(stretch[1] - 1, Math.max(stretch[0], at));
    anchor = extend && anchor >= 0 ? anchor : cursor;
    const [first, end] = marked();
    filled(brush, { x: time.start(first), width: Math.max(1, time.x(slices[end - 1].to) - time.start(first)) }, []);
    const words = end - first > 1 ? [] : recorded[first] > 0 ? describe(first, y) : ["not recorded"];
    readout.replaceChildren(tag("b", {}, timeOf(marked())), " ", ...present(words));
  };
  /** @param {PointerEvent} event */
  const point = (event) => {
    const x = event.clientX - svg.getBoundingClientRect().left;
    const at = time.indexes.find((at) => time.x(slices[at].to) >= x) ?? stretch[1] - 1;
    const hasLeftGap = anchor >= 0;
    move(at, isDragging, event.clientY - svg.getBoundingClientRect().top);
    const isInGap = at > stretch[0] && x < time.start(at) - 1;
    if (isInGap && (!isDragging || anchor === at && !hasLeftGap)) {
      [cursor, anchor] = [-1, -1];
      brush.setAttribute("width", "0");
      readout.replaceChildren(tag("b", {}, between(slices[at - 1].to, slices[at].from, slices[at])), " not recorded");
    }
  };
  const leave = () => {
    [cursor, anchor, isDragging] = [-1, -1, false];
    brush.setAttribute("width", "0");
    readout.replaceChildren(...present(rest));
  };
  svg.onpointermove = point;
  svg.onpointerdown = (event) => {
    if (event.target instanceof Element && event.target.closest("a")) return;
    point(event);
    isDragging = event.button === 0;
    svg.setPointerCapture(event.pointerId);
  };
  svg.onpointerup = () => {
    if (isDragging && cursor >= 0) choose({ ...windowOf(marked()), finding: null });
    isDragging = false;
  };
  svg.onpointerleave = svg.onpointercancel = svg.onblur = leave;
  svg.onkeydown = (event) => {
    const page = Math.ceil(time.indexes.length / 10);
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
    if (event.altKey || !(step || (event.key === "Enter" && cursor >= 0))) return;
    event.preventDefault();
    if (step) move((cursor < 0 ? stretch[0] - 1 : cursor) + step, event.shiftKey);
    else choose({ ...windowOf(marked()), finding: null });
  };
  return tag("figure", { id }, tag("h2", {}, title), svg, keys && tag("p", { class: "keys dim" }, ...keys), readout);
}
