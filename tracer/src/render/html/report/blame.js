// Who took the time of the rows in view, and whose time they took.

const [VICTIMS, CULPRITS, SHARES] = [8, 4, 8];

/** A name, the row that it links to or the name to find, and its time. @typedef {[string, number | string | null | undefined, number]} Share */

/** @param {Share[]} some */
const timeIn = (some) => some.reduce((ns, share) => ns + share[2], 0);

/** @param {Row} row @param {Parts} parts @param {Stretch} stretch @returns {Share[]} */
function culpritsOf(row, parts, stretch) {
  const all = ranked([parts], stretch).map(([at, ns]) => {
    const { name, row: own, family } = recording.culprits[at];
    const isOwn = own !== null && own === (row.parent ?? rowIndex.get(row));
    const share = /** @type {Share} */ (isOwn ? [row.id === null ? "one another" : "its own threads", null, ns] : [name, own, ns]);
    return { share, family: isOwn ? null : family };
  });
  const families = Map.groupBy(all, (one) => (one.family ? JSON.stringify(one.family) : one));
  return [...families.values()].flatMap((members) => {
    const [{ family }, shares] = [members[0], members.map((one) => one.share)];
    if (!family || shares.length < 2) return shares;
    return [/** @type {Share} */ ([`${family.comm} ×${shares.length} ${family.head}`, family.comm, timeIn(shares)])];
  }).sort((a, b) => b[2] - a[2]);
}

/** The largest, and then all the others as one that opens. @param {string} key @param {Share[]} all @param {string} state @param {number} most */
function shares(key, all, state, most) {
  const [main, rest, whole] = [all.slice(0, most), all.slice(most), timeIn(all)];
  /** @param {Share} share */
  const cells = ([name, at, ns]) => [
    tag("span", { class: `share ${state}`, style: `--share:${ns / whole}` }, percent(ns / whole)), figure("span", ns),
    tag("span", { class: "words" }, typeof at === "string" ? link(`${key} ${name}`, { find: at, row: null, top: null }, name) : rowLink(key, at, name)),
  ];
  /** @param {Share[]} some */
  const list = (some) => tag("ul", { class: "shares" }, ...some.map((share) => tag("li", { class: "line" }, ...cells(share))));
  const others = rest.length > 0 && tag("details", {}, tag("summary", { class: "line" }, ...cells([`${rest.length} more`, null, timeIn(rest)])), list(rest));
  return tag("div", { "data-shares": key }, list(main), others);
}

/** @param {Row} row @param {Stretch} stretch */
function blameOf(row, stretch) {
  const at = rowIndex.get(row);
  const keys = recording.culprits.flatMap((culprit, key) => (culprit.row === at ? [key] : []));
  /** @type {Share[]} */
  const victims = topRows.filter((other) => other !== row && other.host === row.host).map((other) =>
    [labelOf(other), rowIndex.get(other), keys.reduce((ns, key) => ns + sum(other.waitedFor[key] ?? [], stretch), 0)]);
  /** @type {[string, string, string, Share[]][]} */
  const lists = [
    ["culprits", "It waited for a CPU behind", "runqueue", culpritsOf(row, row.waitedFor, stretch)],
    ["victims", "These waited for a CPU behind it", "runqueue", victims.filter((share) => share[2] > 0).sort((a, b) => b[2] - a[2])],
    ["wakers", "Its sleeps were ended by", "sleep", culpritsOf(row, row.wokenBy, stretch)],
    ["calls", "It slept in", "sleep", ranked([row.sleptOn], stretch).map(([kind, ns]) => [recording.sleepKinds[kind].replace("_", " "), null, ns])],
  ];
  return tag("div", { class: "cards" }, ...lists.filter((list) => list[3].length > 0).map(([key, title, state, all]) =>
    tag("div", {}, tag("h3", {}, title), shares(key, all, state, SHARES))));
}

/** Those that waited longest. A finding's own victims come first. @param {View} view */
function victimsIn({ members, stretch, finding }) {
  const waits = members.map((row) => ({ row, at: Number(rowIndex.get(row)), ns: total([row], "runqueue", stretch) })).filter(({ ns }) => ns > 0);
  /** @param {number} at */
  const rank = (at) => Number(finding?.victims.includes(at) ?? false);
  waits.sort((a, b) => rank(b.at) - rank(a.at) || b.ns - a.ns);
  if (waits.length === 0) return tag("p", {}, "Nothing in this view waited for a CPU.");
  return tag("div", { class: "cards" }, ...waits.slice(0, VICTIMS).map(({ row, at, ns }) =>
    tag("div", {},
      tag("h3", {}, rowLink("victim", at, labelOf(row)), hosts.length > 1 && ` on ${hosts[row.host].name}`, " waited ", figure("span", ns), " for a CPU, behind"),
      shares(`behind ${at}`, culpritsOf(row, row.waitedFor, stretch), "runqueue", CULPRITS))));
}

/** @param {View} view */
function showBlame(view) {
  const hint = tag("p", { class: "dim" }, "Record with ", tag("code", {}, "tracer run --blame"), " to see who held the CPU during each wait.");
  show("blame", tag("h2", {}, "Blame"), !recording.hasBlame ? hint : view.row ? blameOf(view.row, view.stretch) : victimsIn(view),
    recording.hasBlame && tag("p", { class: "dim" }, "“others” are lesser culprits that were not kept, and processes outside tracer's pid namespace."));
}
