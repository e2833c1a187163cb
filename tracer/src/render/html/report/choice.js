// What the reader has chosen. It lives in the address, so that Back works and a view can be passed on.

/** @typedef {Partial<Record<"since" | "until" | "finding" | "row" | "host" | "find" | "sort" | "top" | "episodes" | "services" | "zoom", string | number | null>>} Change */
/**
 * @typedef {object} View
 * @property {URLSearchParams} choice
 * @property {Stretch} stretch
 * @property {Finding} [finding]
 * @property {Row} [row]
 * @property {Host[]} hosts those that are in view
 * @property {Row[]} members the rows that are in view, of which none is a part of another
 * @property {boolean} isNarrowed whether that is not all of them
 */

const chosen = () => new URLSearchParams(location.hash.slice(1));

/** The address of the present view, with a change. Null takes a choice back. @param {Change} change */
function address(change) {
  const choice = chosen();
  for (const [name, value] of Object.entries(change)) {
    if (value === null || value === "") choice.delete(name);
    else choice.set(name, String(value));
  }
  return `#${String(choice).replaceAll("%3A", ":")}`;
}

/** @param {Change} change */
const choose = (change) => void (location.hash = address(change));

/** `key` lets the focus find it again. @param {string} key @param {Change} change @param {Child[]} children */
const link = (key, change, ...children) => tag("a", { href: address(change), "data-key": key }, ...children);

/** @param {string} place @param {number | null | undefined} at @param {string} words */
const rowLink = (place, at, words) => (at == null ? words : link(`${place} ${at}`, { row: at, find: null, top: null }, words));

/** The ends are those that `--since` and `--until` take. @param {Stretch} stretch */
function windowOf([first, end]) {
  /** @param {number} at */
  const endOf = (at) => new Date(Math.ceil(slices[at].to)).toISOString();
  return { since: first > 0 ? endOf(first - 1) : null, until: end < slices.length ? endOf(end - 1) : null };
}

/** @param {Finding} finding @returns {Stretch} */
const stretchOf = (finding) => (finding.span && overlapping(...finding.span)) ?? WHOLE;

/** @param {number} at */
const addressOfFinding = (at) => address({ ...windowOf(stretchOf(recording.findings[at])), finding: at + 1, row: null, host: null, find: null, top: null });

/** @param {Row} row @param {string} words */
const matches = (row, words) =>
  [row.name, row.id, row.cgroup, row.pod, hosts.length > 1 && hosts[row.host].name].some((text) => text && String(text).toLowerCase().includes(words));

/** What is not in the recording, as in an address that was typed wrongly, is not chosen. @returns {View} */
function currentView(choice = chosen()) {
  /** @param {string} name */
  const index = (name) => parseInt(choice.get(name) ?? "");
  /** @param {string} name */
  const endedBy = (name) => slices.findLastIndex((slice) => slice.to <= Date.parse(choice.get(name) ?? "")) + 1;
  const [first, end] = [endedBy("since"), endedBy("until") || slices.length];
  const finding = recording.findings[index("finding") - 1];
  const row = rows[index("row")];
  const host = hosts[row?.host ?? finding?.host] ?? hosts.find((host) => host.name === choice.get("host"));
  const words = (choice.get("find") ?? "").trim().toLowerCase();

  const involved = new Set(finding && [...finding.victims, ...finding.culprits].map((at) => rows[at]));
  const listed = recording.by === "thread" && words ? rows.filter((one) => one.parent !== null) : topRows;
  const members = row ? [row] : listed.filter((one) =>
    (!host || hosts[one.host] === host) && (involved.size === 0 || involved.has(one)) && (!words || matches(one, words)));
  const isNarrowed = Boolean(row || words || involved.size > 0 || (host && hosts.length > 1));
  return { choice, stretch: first < end ? [first, end] : WHOLE, finding, row, hosts: host ? [host] : hosts, members, isNarrowed };
}

/** Whether something of a host and some rows, at a time, is in view. @param {View} view */
function visibility({ stretch, members, isNarrowed, hosts: shown }) {
  const inView = new Set(members.map((row) => row.parent ?? rowIndex.get(row)));
  /** @param {number} host @param {number[]} own @param {Stretch} time */
  return (host, own, time) =>
    time[0] < stretch[1] && time[1] > stretch[0] && (shown === hosts || shown[0] === hosts[host]) &&
    (!isNarrowed || own.length === 0 || own.some((at) => inView.has(at)));
}

/** The command that gives a view's figures, if there is one. @param {View} view */
function commandFor({ stretch, row, isNarrowed }) {
  const { since, until } = windowOf(stretch);
  const ends = [since ?? recording.window[0], until ?? recording.window[1]];
  const isById = row?.flag?.startsWith("--") === false;
  if ((isNarrowed && (!row?.flag || hosts.length > 1 || !(isById || recording.by === "comm"))) || (!recording.canBeCut && (since || until))) return;
  // Ids add to one another, and `-p` would take in the threads that `-t` left out.
  if (row?.flag?.startsWith("-p") && recording.ids.includes("-t ")) return;
  const ids = isById ? "" : recording.ids;
  return [recording.command, ends[0] && `--since ${ends[0]}`, ends[1] && `--until ${ends[1]}`, ids, row?.flag].filter(Boolean).join(" ");
}

/** @param {View} view */
function showChoice(view) {
  const { choice, stretch, finding, row } = view;
  /** @param {string} words @param {Change} change */
  const chip = (words, change) =>
    filled(link(`drop ${Object.keys(change)}`, change, tag("span", {}, words), " ✕"), { class: "chip", "aria-label": `Take back: ${words}` }, []);
  const process = rows[row?.parent ?? -1];
  const chips = present([
    stretch[1] - stretch[0] < slices.length && chip(timeOf(stretch), { since: null, until: null }),
    finding && chip(`Finding ${choice.get("finding")}`, { finding: null }),
    view.hosts.length < hosts.length && chip(`Host ${view.hosts[0].name}`, { host: null, row: null, finding: null }),
    row && chip(process ? `Thread ${labelOf(row)} of ${labelOf(process)}` : labelOf(row), { row: row.parent }),
    !row && choice.has("find") && chip(`“${choice.get("find")}”`, { find: null }),
  ]);
  const hint = "Drag across a chart, or click a finding or a name, and all else narrows to it. Back undoes that.";
  show("choice", ...chips, chips.length > 0 ? tag("a", { href: "#", "data-key": "all" }, "Show all") : dim(hint));
}
