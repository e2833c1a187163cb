// Reads out the bar of a timeline that is pointed at, or stepped to with the arrow keys.

/** @param {Element} figure */
function enliven(figure) {
  const lanes = [...figure.querySelectorAll(".lane")].map((lane) => [...lane.querySelectorAll("i")]);
  /** @type {HTMLElement | undefined} */
  let current;
  /** @param {HTMLElement | undefined} bar */
  const choose = (bar) => {
    if (!bar) return;
    current?.classList.remove("current");
    current = bar;
    bar.classList.add("current");
    const name = bar.parentElement?.previousElementSibling?.textContent;
    figure.querySelector(".readout")?.replaceChildren(`${name}. ${bar.title}.`);
  };
  /** @param {HTMLElement} bar */
  const start = (bar) => parseFloat(bar.style.left);
  /** @param {string} key @returns {HTMLElement | undefined} */
  const neighbour = (key) => {
    const from = current ?? lanes[0][0];
    const at = lanes.findIndex((lane) => lane.includes(from));
    if (!current) return from;
    if (key === "ArrowLeft" || key === "ArrowRight") return lanes[at][lanes[at].indexOf(from) + (key === "ArrowLeft" ? -1 : 1)];
    const lane = lanes[at + (key === "ArrowUp" ? -1 : 1)] ?? [];
    return lane.find((bar) => start(bar) >= start(from)) ?? lane.at(-1);
  };
  for (const bar of lanes.flat()) bar.addEventListener("pointerenter", () => choose(bar));
  figure.addEventListener("keydown", (event) => {
    if (!(event instanceof KeyboardEvent) || !event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    choose(neighbour(event.key));
  });
}

document.querySelectorAll(".timeline").forEach(enliven);
