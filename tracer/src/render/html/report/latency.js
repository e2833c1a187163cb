// Each service's latency over time.

const CHARTED_SERVICES = 3;

/** @param {Service} service @param {View} view */
function latencyChart(service, { stretch }) {
  const height = 90;
  const [count, ns, queued, p50, p99, oldest] = [service.count, service.ns, service.queued, service.p50, service.p99, service.oldest].map((series) => bySlice([series], stretch));
  const low = Math.floor(Math.log10(Math.min(1e9, ...p50.filter(Boolean))));
  const high = Math.max(low + 1, Math.ceil(Math.log10(Math.max(1, ...p99, ...oldest))));
  /** @param {number} ns */
  const y = (ns) => height - ((height - 12) * (Math.log10(ns) - low)) / (high - low);
  /** @param {Scale} time */
  const draw = (time) => {
    const answered = time.indexes.filter((at) => count[at] > 0);
    return [
      ...Array.from({ length: high - low + 1 }, (_, at) => 10 ** (low + at)).map((ns) => gridLine(time, y(ns), rounded(ns).replace(/\.0+ /, " "))),
      shape("path", { class: "fill iowait", opacity: 0.35, d: answered.map((at) => time.bar(at, y(p99[at]), y(p50[at]))).join("") }),
      shape("path", { class: "fill iowait", d: answered.map((at) => time.bar(at, y(p50[at]) - 1, y(p50[at]) + 1)).join("") }),
      shape("path", { class: "fill blocked", d: time.indexes.filter((at) => oldest[at] > p99[at]).map((at) => time.bar(at, y(oldest[at]) - 1, y(oldest[at]) + 1)).join("") }),
    ];
  };
  /** @param {number} requests @param {number} whole @param {number} part */
  const totals = (requests, whole, part) =>
    requests === 0 ? ["No request was answered. "] : [`${counted(requests, "request")}, of `, figure("span", Math.round(whole / requests)), ` on average, ${percent(part / (whole || 1))} of it in a queue. `];
  /** @param {number} at */
  const describe = (at) => [
    ...totals(count[at], ns[at], queued[at]),
    count[at] > 0 && `The median was ${rounded(p50[at])}, and the p99 ${rounded(p99[at])}. `,
    oldest[at] > p99[at] && `One had no answer after ${rounded(oldest[at])}.`,
  ];
  const keys = [key("iowait", "the median"), key("iowait", "up to the p99", 0.35), key("blocked", "the oldest with no answer yet")];
  const title = `Latency of ${service.name}${hosts.length > 1 ? ` on ${hosts[service.host].name}` : ""}`;
  const rest = totals(sum(service.count, stretch), sum(service.ns, stretch), sum(service.queued, stretch));
  return chart({ id: `latency-${recording.services.indexOf(service)}`, title, stretch, recorded: recordedBy([hosts[service.host]]), height, draw, describe, keys, rest });
}

/** Those that took most of their clients' time come first. @param {View} view */
function showLatency(view) {
  const isVisible = visibility(view);
  /** @param {Service} service */
  const waited = (service) => sum(service.ns, view.stretch) + Math.max(...bySlice([service.oldest], view.stretch));
  const all = recording.services.filter((one) => recording.hasClock && isVisible(one.host, one.rows, WHOLE) && waited(one) > 0).sort((a, b) => waited(b) - waited(a));
  const count = parseInt(view.choice.get("services") ?? "") || CHARTED_SERVICES;
  show("latency", ...all.slice(0, count).map((service) => latencyChart(service, view)),
    all.length > count && tag("p", {}, link("services", { services: all.length }, `Show ${counted(all.length - count, "other service")}`)));
}
