// Draws the view that the address names, and again whenever that changes.

/** @param {View} view */
function showFindings(view) {
  const isVisible = visibility(view);
  const items = [...part("findings").children].map((item, at) => {
    const finding = recording.findings[at];
    const isChosen = finding === view.finding;
    filled(/** @type {Element} */ (item.firstElementChild), { href: addressOfFinding(at), "data-key": `finding ${at}`, "aria-current": String(isChosen) }, []);
    item.toggleAttribute("hidden", view.finding ? !isChosen : !isVisible(finding.host, [...finding.victims, ...finding.culprits], stretchOf(finding)));
    return item;
  });
  const shown = items.filter((item) => !item.hasAttribute("hidden"));
  // The evidence of many would push the charts out of sight.
  shown.forEach((item, at) => item.classList.toggle("brief", at > 0));
  const hidden = items.length - shown.length;
  show("other-findings", hidden > 0 && `${counted(hidden, "finding")} outside this view.`);
}

function render() {
  const focused = document.activeElement?.getAttribute("data-key");
  const view = currentView();
  for (const draw of [showChoice, showFindings, showLatency, showCharts, showHosts, showRows, showBlame, showEpisodes, showFlames]) draw(view);
  const keyed = [...document.querySelectorAll("[data-key]")];
  // A table's last "show more" leaves its last row.
  const again = keyed.find((element) => element.getAttribute("data-key") === focused) ??
    (focused?.endsWith(" more") && [...part(focused.startsWith("hosts") ? "hosts" : "rows").querySelectorAll("tbody a")].at(-1));
  if (again instanceof HTMLElement || again instanceof SVGElement) again.focus({ preventScroll: true });
  return view;
}

let shownView = render();
part("totals").hidden = true;

// Back draws the page anew, so the browser can't find the place by itself.
history.scrollRestoration = "manual";
for (const name of ["pointerdown", "keydown"]) addEventListener(name, () => history.replaceState({ top: scrollY }, ""), { capture: true });
addEventListener("hashchange", () => {
  const before = shownView;
  shownView = render();
  if (history.state) return scrollTo(0, history.state.top);
  // What was clicked has gone, and the new subject may be out of sight.
  if (shownView.row !== before.row || shownView.hosts[0] !== before.hosts[0] || shownView.hosts.length !== before.hosts.length) {
    if (part("charts").getBoundingClientRect().top < 0) part("charts").scrollIntoView();
    if (document.activeElement === document.body) part("charts").querySelector("figure")?.querySelector("svg")?.focus({ preventScroll: true });
  }
});
let shownWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (shownWidth !== (shownWidth = document.body.clientWidth)) requestAnimationFrame(render);
}).observe(document.body);
finder.addEventListener("input", () => {
  // Only the first letter is a step for Back.
  const [target, top] = [address({ find: finder.value, top: null }), finder.getBoundingClientRect().top];
  history[chosen().has("find") ? "replaceState" : "pushState"](null, "", target);
  shownView = render();
  scrollBy(0, finder.getBoundingClientRect().top - top);
});
