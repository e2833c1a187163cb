// @ts-check
/** @type {SVGElement[]} */
const frames = Array.from(document.querySelectorAll(".frame"));

/** @param {SVGElement} frame @returns {[number, number]} its start and its width, as shares of the whole */
const span = (frame) => [Number(frame.dataset.x), Number(frame.dataset.width)];

/** @param {SVGElement} chosen */
function zoom(chosen) {
  const [left, whole] = span(chosen);
  for (const frame of frames) {
    const [x, width] = span(frame);
    const from = Math.max(0, (x - left) / whole);
    const to = Math.min(1, (x + width - left) / whole);
    frame.setAttribute("x", `${from * 100}%`);
    frame.setAttribute("width", `${to - from > 1e-6 ? (to - from) * 100 : 0}%`);
  }
}

/** @param {string} words */
function search(words) {
  let covered = 0;
  let end = 0;
  for (const frame of frames) {
    const name = frame.querySelector("text")?.textContent ?? "";
    const isFound = words !== "" && name.toLowerCase().includes(words.toLowerCase());
    frame.classList.toggle("found", isFound);
    const [x, width] = span(frame);
    // Frames come left to right and callers first, so a match within a match counts once.
    if (isFound && x + width > end) {
      covered += x + width - Math.max(x, end);
      end = x + width;
    }
  }
  const status = document.getElementById("status");
  if (status) status.textContent = `"${words}" is in ${(covered * 100).toFixed(1)}% of the time.`;
}

for (const frame of frames) frame.addEventListener("click", () => zoom(frame));
addEventListener("keydown", (event) => {
  if (event.key !== "/") return;
  event.preventDefault();
  search(prompt("Search for") ?? "");
});
