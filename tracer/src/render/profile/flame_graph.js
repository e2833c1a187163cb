// Zooms and searches a flame graph, and keeps its controls in view.

/** @typedef {{ element: SVGElement, name: string, from: number, to: number, y: number }} Frame */

/** Each comes before its callees, and after all that is to its left. @type {Frame[]} */
const tiles = [...document.querySelectorAll("#frames > svg")].map((node) => {
  const element = /** @type {SVGElement} */ (node);
  const [from, ns] = (element.dataset.ns ?? "").split(" ").map(Number);
  const title = element.firstChild?.textContent ?? "";
  return { element, name: title.slice(0, title.lastIndexOf(": ")), from, to: from + ns, y: Number(element.getAttribute("y")) };
});
const byElement = new Map(tiles.map((frame) => [frame.element, frame]));
const pattern = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const reset = /** @type {HTMLButtonElement} */ (document.getElementById("reset"));
const controls = /** @type {Element} */ (document.getElementById("controls"));
let zoomed = tiles[0];
let current = tiles[0];

/** @param {string} id @param {string} words */
const say = (id, words) => document.getElementById(id)?.replaceChildren(words);
/** @param {Frame} frame */
const isInView = (frame) => frame.to > zoomed.from && frame.from < zoomed.to;

/** @param {Frame} chosen */
function zoom(chosen) {
  zoomed = chosen;
  reset.disabled = chosen === tiles[0];
  /** @param {number} ns */
  const percent = (ns) => Math.min(100, Math.max(0, (100 * (ns - chosen.from)) / (chosen.to - chosen.from)));
  for (const frame of tiles) {
    const { element } = frame;
    element.style.display = isInView(frame) ? "" : "none";
    if (!isInView(frame)) continue;
    const width = percent(frame.to) - percent(frame.from);
    element.setAttribute("x", `${percent(frame.from)}%`);
    element.setAttribute("width", `${width}%`);
    element.classList.toggle("caller", frame.y < chosen.y);
    if (width >= 0.5 && element.childElementCount < 3) {
      const text = element.appendChild(document.createElementNS(element.namespaceURI, "text"));
      text.setAttribute("x", "3");
      text.setAttribute("y", "12");
      text.textContent = frame.name;
    }
  }
  search();
}

/** The zoom is in the address, so that Back undoes it. @param {Frame} frame */
function choose(frame) {
  if (frame !== zoomed) history.pushState(null, "", `#frame=${tiles.indexOf(frame)}`);
  zoom(frame);
}

const zoomAsAddressed = () => zoom(tiles[Number(location.hash.split("=")[1])] ?? tiles[0]);

function search() {
  // Names have brackets and plus signs, so what some name has in it is taken as it is typed.
  const text = pattern.value.toLowerCase();
  /** @param {string} name */
  let matches = (name) => text !== "" && name.toLowerCase().includes(text);
  try {
    const expression = text && !tiles.some((frame) => matches(frame.name)) && new RegExp(pattern.value, "i");
    if (expression) matches = (name) => expression.test(name);
  } catch (error) {
    return say("found", /** @type {Error} */ (error).message);
  }
  let [foundNs, mergedNs, end] = [0, 0, 0];
  for (const frame of tiles) {
    const isWithin = isInView(frame) && frame.y >= zoomed.y;
    const isMerged = frame.element.classList.contains("merged");
    const isFound = isWithin && !isMerged && matches(frame.name);
    frame.element.classList.toggle("found", isFound);
    // A match below a match counts once.
    if (!isWithin || frame.to <= end) continue;
    if (isMerged) mergedNs += frame.to - frame.from;
    if (isFound) [foundNs, end] = [foundNs + frame.to - frame.from, frame.to];
  }
  /** @param {number} ns */
  const share = (ns) => `${((100 * ns) / (zoomed.to - zoomed.from)).toFixed(1)}%`;
  const unsearched = share(mergedNs) === "0.0%" ? "" : `, and ${share(mergedNs)} is too small to search`;
  say("found", text ? `${share(foundNs)} of ${zoomed === tiles[0] ? "the time" : "the zoom"} matches${unsearched}` : "");
}

/** @param {Frame | undefined} frame */
function point(frame) {
  if (!frame) return;
  current.element.classList.remove("current");
  current = frame;
  frame.element.classList.add("current");
  say("status", frame.element.firstChild?.textContent ?? "");
}

/** @param {string} key @returns {Frame | undefined} */
function neighbour(key) {
  const visible = tiles.filter(isInView);
  const beside = visible.filter((frame) => frame.y === current.y);
  const inLine = visible.filter((frame) => frame.to > current.from && frame.from < current.to);
  const below = inLine.filter((frame) => frame.y > current.y);
  if (key === "ArrowUp") return inLine.filter((frame) => frame.y < current.y).at(-1);
  if (key === "ArrowDown") return below.sort((a, b) => a.y - b.y || b.to - b.from - (a.to - a.from))[0];
  return beside[beside.indexOf(current) + (key === "ArrowLeft" ? -1 : 1)];
}

/** @param {Event} event */
const frameAt = (event) => byElement.get(/** @type {SVGElement} */ (/** @type {Node} */ (event.target).parentNode));
addEventListener("pointerover", (event) => point(frameAt(event)));
addEventListener("click", (event) => {
  const frame = event.target === reset ? tiles[0] : frameAt(event);
  if (frame) choose(frame);
});
addEventListener("popstate", zoomAsAddressed);
if (location.hash) zoomAsAddressed();
addEventListener("scroll", () => controls.setAttribute("y", `${scrollY}`));
pattern.addEventListener("input", search);
addEventListener("keydown", (event) => {
  if (event.target === pattern) return void (event.key === "Enter" && pattern.blur());
  if (event.altKey || event.ctrlKey || event.metaKey || (event.target === reset && event.key === "Enter")) return;
  if (event.key === "/") pattern.focus({ preventScroll: true });
  else if (event.key === "Escape") choose(tiles[0]);
  else if (event.key === "Enter") choose(current);
  else if (event.key.startsWith("Arrow")) {
    point(neighbour(event.key));
    const top = current.y - tiles[0].y;
    scrollTo(0, Math.min(top, Math.max(scrollY, current.y + 40 - innerHeight)));
  } else return;
  event.preventDefault();
});
