// The slow episodes that are in view, each of which opens to its chains.

const LISTED_EPISODES = 10;
/** They stay open when the view is drawn again. @type {Set<Episode>} */
const opened = new Set();
const episodeTimes = new Map(recording.episodes?.map((episode) => [episode, overlapping(episode.from, episode.from + episode.ns / 1e6) ?? WHOLE]));

/** Those of a process that is in view, and those that it held up. @param {View} view */
function episodesIn(view) {
  const isVisible = visibility(view);
  return [...episodeTimes].filter(([one, time]) => isVisible(one.host, [...one.rows, ...one.others], time)).map(([one]) => one);
}

/** @param {Episode} episode */
function episodeLine(episode) {
  const time = episodeTimes.get(episode) ?? WHOLE;
  const zone = slices[time[0]];
  const { date, precise } = clock(Math.floor(episode.from), zone);
  const key = `episode ${recording.episodes?.indexOf(episode)}`;
  const around = link(key, { ...windowOf([Math.max(0, time[0] - 5), Math.min(slices.length, time[1] + 5)]), row: episode.rows[0] ?? null }, "Show its process at that time");
  const line = tag("details", { class: "episode", open: opened.has(episode) && "" }, tag("summary", { class: "line" },
    figure("span", episode.ns),
    tag("span", { class: "words" }, `${date} ${precise} ${zone.zone} ${episode.who}`, hosts.length > 1 && ` on ${hosts[episode.host].name}`, `, mostly ${episode.cause}`,
      episode.isOngoing && dim(" · still going on"), episode.isBackground && dim(" · may be its ordinary job"))),
    tag("p", { class: "chains" }, around));
  // This markup is the program's own, and has its names escaped.
  line.addEventListener("toggle", () => line.insertAdjacentHTML("beforeend", episode.chains ?? "<p>Its chains were left out of this page.</p>"), { once: true });
  line.addEventListener("toggle", () => opened[line.open ? "add" : "delete"](episode));
  return line;
}

/** @param {View} view */
function showEpisodes(view) {
  if (!recording.episodes) return;
  const episodes = episodesIn(view).sort((a, b) => Number(a.isBackground) - Number(b.isBackground));
  const count = parseInt(view.choice.get("episodes") ?? "") || LISTED_EPISODES;
  const summary = episodes.length > 0 ? `${counted(episodes.length, "episode")} stored, the longest first. Those that may be ordinary work come last, and have no ▼ in the chart.` : "None was stored for this view.";
  show("episodes", tag("h2", {}, "Slow episodes"), tag("p", { class: "dim" }, summary), ...episodes.slice(0, count).map(episodeLine),
    episodes.length > count && tag("p", {}, link("episodes", { episodes: count + 4 * LISTED_EPISODES }, "Show more")));
}
