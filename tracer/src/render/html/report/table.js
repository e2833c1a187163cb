// The tables of hosts and of rows, for the view's stretch of time.

const PAGE = 20;
const CELL_WIDTH = 78;

/** One line: a row, or all of a host's. @typedef {{ members: Row[], id: number | null, name: string, label: () => Child[] }} Line */

/** Those that fit. The one that is sorted by always does, and an empty one is the first to go. @param {string} sort @param {Line[]} lines @param {Stretch} stretch */
function fittingColumns(sort, lines, stretch) {
  const room = Math.floor((document.body.clientWidth - 350) / CELL_WIDTH);
  const used = columns.filter(({ key }) => key === "p99_wait" || lines.some((line) => line.members.some((row) => sum(seriesOf(row, key), stretch) !== 0)));
  /** @param {Column} column */
  const rank = (column) => (column.key === sort ? 1000 : column.importance && column.importance + 100 * Number(used.includes(column)));
  const kept = columns.filter((column) => rank(column) > 0).sort((a, b) => rank(b) - rank(a)).slice(0, room);
  return { shown: columns.filter((column) => kept.includes(column)), hidden: used.filter((column) => column.importance > 0 && !kept.includes(column)) };
}

/** Figures go from the largest, and ids and names from the first. @param {Line[]} lines @param {string} sort @param {Stretch} stretch */
function sorted(lines, sort, stretch) {
  if (sort === "comm") return lines.toSorted((a, b) => a.name.localeCompare(b.name));
  const values = new Map(lines.map((line) => [line, sort === "pid" ? -(line.id ?? 2 ** 32) : total(line.members, sort, stretch) || 0]));
  return lines.toSorted((a, b) => Number(values.get(b)) - Number(values.get(a)));
}

/** @param {string} id @param {Line[]} all @param {View} view @param {number} page */
function table(id, all, { choice, stretch }, page) {
  const sort = choice.get("sort") ?? recording.sort;
  const [{ shown, hidden }, lines] = [fittingColumns(sort, all, stretch), sorted(all, sort, stretch)];
  const top = parseInt(choice.get("top") ?? "") || page;
  const rest = lines.splice(top);
  const time = scale(stretch, 0, document.body.clientWidth < 800 ? 70 : 130);
  const hasTime = recording.hasClock && slices.length > 1;
  /** @param {string} key @param {string} words @param {Attributes} attributes */
  const heading = (key, words, attributes) => {
    const order = key === sort && (key === "comm" || key === "pid" ? "ascending" : "descending");
    return tag("th", { ...attributes, "aria-sort": order, "data-column": key }, link(`${id} ${key}`, { sort: key === sort ? "active" : key }, words));
  };
  /** @param {Row[]} members */
  const figures = (members) => shown.map((column) => figure("td", total(members, column.key, stretch), column.unit));
  const others = hidden.flatMap((column, at) => [at > 0 && ", ", link(`${id} ${column.key}`, { sort: column.key }, column.heading)]);
  return tag("table", {},
    hidden.length > 0 && tag("caption", { class: "dim" }, "No room for these columns, so click one to see it: ", ...others),
    tag("thead", {}, tag("tr", {},
      heading("pid", "id", {}), heading("comm", "name", { class: "text" }), tag("th", { class: "text" }, hasTime && "timeline"),
      ...shown.map((column) => heading(column.key, column.heading.replace("CPU ", "CPU\xa0"), { title: column.help })))),
    tag("tbody", {}, ...lines.map((line) => tag("tr", {},
      tag("td", {}, String(line.id ?? "")), tag("td", { class: "text name" }, ...line.label()),
      tag("td", { class: "text" }, hasTime && sparkline(line.members, time)), ...figures(line.members)))),
    rest.length > 0 && tag("tfoot", {}, tag("tr", {},
      tag("td"), tag("td", { class: "text", colspan: 2 }, `${counted(rest.length, "other")}: `, link(`${id} more`, { top: top + 2 * PAGE }, "show more")),
      ...figures(rest.flatMap((line) => line.members)))));
}

/** @param {Row} row */
const placeOf = (row) => present([hosts.length > 1 && hosts[row.host].name, row.pod ?? (row.cgroup !== "/" && row.cgroup)]).join(" ");

/** @param {Row} row @param {View} view @returns {Line} */
function lineOf(row, { finding, row: chosenRow }) {
  const at = Number(rowIndex.get(row));
  const process = chosenRow ? undefined : rows[row.parent ?? -1];
  const note = [finding?.victims.includes(at) ? "subject of the finding" : finding?.culprits.includes(at) && "named in the finding", row.note].filter(Boolean).join(", ");
  const place = process ? `of ${labelOf(process)}${hosts.length > 1 ? ` on ${hosts[row.host].name}` : ""}` : row.parent === null && placeOf(row);
  const label = () => [rowLink("row", at, row.name || "(no name)"), note && dim(` ${note}`), place && tag("div", { class: "where", title: place }, tag("bdi", {}, place))];
  return { members: [row], id: row.id, name: row.name, label };
}

/** Whether it was alive then. @param {Row} row @param {Stretch} stretch */
const isAlive = (row, stretch) => row.figures.some((series) => sum(series, stretch) !== 0);

/** Every figure of the chosen row, and its threads. @param {Row} row @param {View} view */
function details(row, view) {
  const at = rowIndex.get(row);
  const threads = rows.filter((one) => one.parent === at && isAlive(one, view.stretch));
  const figures = columns.filter((column) => column.importance > 0).map((column) =>
    tag("div", { title: column.help, "data-column": column.key }, tag("dt", {}, column.heading), tag("dd", {}, figure("span", total([row], column.key, view.stretch), column.unit))));
  const hasThreads = rows.some((one) => one.parent !== null);
  return [
    tag("h2", {}, labelOf(row), row.note && dim(` ${row.note}`)),
    tag("p", { class: "dim" }, placeOf(row)),
    tag("dl", { class: "figures" }, ...figures),
    threads.length > 0 && tag("h3", {}, counted(threads.length, "thread")),
    threads.length > 0 && table("threads", threads.map((one) => lineOf(one, view)), view, PAGE),
    !hasThreads && row.id !== null && tag("p", { class: "dim" }, "No threads are listed: each process has one, or the recording was made without -L."),
  ];
}

const finder = tag("input", { type: "search", placeholder: "Find by name, id, pod, cgroup or host", "aria-label": "Find rows", "data-key": "find" });
const listing = tag("div");
const rowsHead = tag("div", { class: "head" }, tag("h2", {}, { comm: "Programs", cgroup: "Cgroups", thread: "Threads" }[recording.by] ?? "Processes"), finder);
part("rows").append(rowsHead, listing);

/** @param {View} view */
function showRows(view) {
  const { row, members, stretch } = view;
  const command = commandFor(view);
  const again = command && tag("p", { class: "dim" }, "The same figures: ", tag("code", { id: "command" }, command));
  rowsHead.hidden = Boolean(row);
  finder.value = view.choice.get("find") ?? "";
  if (row) return listing.replaceChildren(...present([...details(row, view), again]));
  const inView = new Set(members);
  const listed = recording.by === "thread" ? rows.filter((one) => one.parent !== null && (inView.has(one) || inView.has(rows[one.parent]))) : members;
  const lines = listed.filter((one) => isAlive(one, stretch)).map((one) => lineOf(one, view));
  listing.replaceChildren(...present([lines.length > 0 ? table("rows", lines, view, recording.top ?? PAGE) : tag("p", {}, "No row is in this view. Processes that lived under a second are summed, so find those by name."), again]));
}

/** @param {View} view */
function showHosts(view) {
  if (view.hosts.length < 2) return show("hosts");
  const lines = [...Map.groupBy(view.members, (row) => hosts[row.host].name)].map(([name, members]) =>
    ({ members, id: null, name, label: () => [link(`host ${name}`, { host: name, top: null }, name)] }));
  show("hosts", tag("h2", {}, "Hosts"), table("hosts", lines, view, PAGE / 2));
}
