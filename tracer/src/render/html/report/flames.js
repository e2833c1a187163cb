// A flame graph of the code that ran in a view.

const FLAME_ROW = 17;

/** @typedef {{ ns: number, callees: Map<number, Flame> }} Flame */

/** The stacks in view that begin with `zoom`, as a tree. @param {View} view @param {number[]} zoom */
function flamesIn(view, zoom) {
  const [isVisible, names] = [visibility(view), new Set(view.members.map((row) => row.name))];
  /** @type {Flame} */
  const root = { ns: 0, callees: new Map() };
  for (const { host, rows: own, path, times } of recording.stacks.all) {
    const isOfView = isVisible(host, own, WHOLE) && (own.length > 0 || !view.isNarrowed || names.has(recording.stacks.names[path[0]]));
    const ns = times.reduce((ns, [slice, part]) => (slice >= view.stretch[0] && slice < view.stretch[1] ? ns + part : ns), 0);
    if (ns === 0 || !isOfView || zoom.some((name, depth) => path[depth] !== name)) continue;
    let flame = root;
    root.ns += ns;
    for (const name of path) {
      const callee = flame.callees.get(name) ?? { ns: 0, callees: new Map() };
      flame.callees.set(name, callee);
      (flame = callee).ns += ns;
    }
  }
  return root;
}

/** @param {View} view */
function showFlames(view) {
  const { names, all } = recording.stacks;
  if (all.length === 0) return;
  const asked = (view.choice.get("zoom") ?? "").split(".").filter(Boolean).map(Number);
  const zoomed = flamesIn(view, asked);
  const [root, zoom] = zoomed.ns > 0 ? [zoomed, asked] : [flamesIn(view, []), []];
  const width = document.body.clientWidth - 28;
  /** @type {SVGElement[]} */
  const tiles = [];
  let depth = 0;
  /** @param {Flame} flame @param {number[]} path @param {number} x */
  const draw = (flame, path, x) => {
    for (const [name, callee] of [...flame.callees].sort((a, b) => b[1].ns - a[1].ns)) {
      const [own, room] = [[...path, name], (width * callee.ns) / root.ns];
      if (room < 1) return;
      const tile = shape("svg", { x, y: path.length * FLAME_ROW, width: room, height: FLAME_ROW, class: own.length < zoom.length && "caller" },
        shape("rect", {}), room > 20 && shape("text", { x: 3, y: 12 }, names[name]));
      tiles.push(shape("a", { href: address({ zoom: own.join(".") }), "data-key": `flame ${own}`, "data-value": callee.ns, tabindex: room < 20 && -1 },
        shape("title", {}, `${names[name]}: ${rounded(callee.ns)}, ${percent(callee.ns / root.ns)}`), tile));
      depth = Math.max(depth, own.length);
      draw(callee, own, x);
      x += room;
    }
  };
  draw(root, [], 0);
  const hint = root.ns === 0 ? ["Nothing in this view was sampled on a CPU."] : [figure("span", root.ns), " on a CPU. Width is time, and callees are below their callers. Click a frame to zoom. "];
  show("flames", tag("h2", {}, "The code that ran"), tag("p", { class: "dim" }, ...hint, zoom.length > 0 && link("zoom out", { zoom: null }, "Zoom out")),
    filled(shape("svg", { width, height: depth * FLAME_ROW }), {}, tiles));
}
