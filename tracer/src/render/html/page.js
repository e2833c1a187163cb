// @ts-check
// Sorts the totals by the column whose heading is clicked: figures from the largest, names from A.
const totals = /** @type {HTMLTableElement} */ (document.getElementById("totals"));
const headings = [...totals.rows[0].cells];
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const isText = heading.classList.contains("text");
  const ascends = heading.ariaSort ? heading.ariaSort === "descending" : isText;
  /** @type {(a: HTMLElement, b: HTMLElement) => number} */
  const compare = isText
    ? (a, b) => (a.textContent ?? "").localeCompare(b.textContent ?? "")
    : (a, b) => Number(a.dataset.value) - Number(b.dataset.value);
  const rows = [...totals.tBodies[0].rows];
  rows.sort((a, b) => compare(a.cells[column], b.cells[column]) * (ascends ? 1 : -1));
  rows.forEach((row) => totals.tBodies[0].append(row));
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = ascends ? "ascending" : "descending";
}));
