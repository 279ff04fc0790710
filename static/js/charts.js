// Draws the server's Plotly figures in the page's colours and the reader's time zone.
// A zoom is a range in the URL, for which the server sends finer points. All cards follow it.
for (const section of document.querySelectorAll("[data-charts]")) {
  const RELOAD_SECONDS = 15;
  const PIXELS = 1000;
  const LONGEST_SECONDS = 60;
  const DOUBLE_CLICK_MS = 350;
  const CONFIG = { displayModeBar: false, showSendToCloud: false, responsive: true, showTips: false, doubleClick: false, doubleClickDelay: DOUBLE_CLICK_MS, showAxisDragHandles: false };
  const controls = section.querySelector("form");
  const rangeChoices = [...section.querySelectorAll("[name=range]")];
  const note = section.querySelector("footer");
  const charts = [...section.querySelectorAll("[data-chart]")];
  const ends = [...section.querySelectorAll("[type=datetime-local]")];
  let figures, request, click, askedAt;

  const asked = () => new URLSearchParams(location.search);
  const shownRange = () => figures[charts[0].dataset.chart].layout.xaxis.range;
  const isZoomed = () => asked().has("from") || asked().has("to");
  const fromLocalClock = (text) => Date.parse(text.length > 10 ? text.replace(" ", "T").replace(/T\d\d$/, "$&:00") : `${text}T00:00`);

  const colour = (name, opacity = 1) => {
    const probe = section.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
    probe.remove();
    return `rgba(${red},${green},${blue},${opacity})`;
  };

  // Plotly would show a gap in a stacked area as 0.
  const stackLabels = (trace, suffix) => ({
    text: trace.y.map((value) => (value === null ? "unknown" : value.toLocaleString([], { maximumFractionDigits: 2 }) + suffix)),
    hovertemplate: "%{text}",
  });

  const styledTrace = (trace, { yaxis }, isFirst) => ({
    ...trace,
    showlegend: isFirst || !trace.yaxis,
    ...(trace.stackgroup && stackLabels(trace, yaxis.ticksuffix)),
    x: trace.x.map(onLocalClock),
    line: { ...trace.line, color: colour(trace.meta), ...(trace.meta === "total" && { width: 1 }) },
    marker: { ...trace.marker, color: colour(trace.meta), line: { width: trace.yaxis ? 1.2 : 0, color: colour(trace.meta) } },
    fillcolor: colour(trace.meta, 0.5),
  });

  const styledShape = (shape) => ({
    ...shape,
    x0: onLocalClock(shape.x0),
    x1: onLocalClock(shape.x1),
    fillcolor: colour("muted", 0.13),
    line: { width: shape.type === "line" ? 2 : 0, color: colour("past") },
  });

  const styledLayout = ({ xaxis, yaxis, shapes, showlegend }) => ({
    showlegend,
    legend: { uirevision: controls?.quota?.value ?? 1, orientation: "h", traceorder: "normal", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    margin: { l: 8, r: 8, t: 10, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(section).fontFamily, size: 11, color: colour("muted") },
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line-strong"), font: { color: colour("text") }, namelength: -1 },
    xaxis: { ...xaxis, range: xaxis.range.map(onLocalClock), automargin: true, showgrid: false, nticks: section.clientWidth < 600 ? 4 : 8, linecolor: colour("line-strong"), spikecolor: colour("muted"), spikethickness: 1 },
    yaxis: { ...yaxis, domain: [0, 0.93], automargin: true, fixedrange: true, zeroline: false, ticklabelstandoff: 6, gridcolor: colour("line") },
    yaxis2: { domain: [0.93, 1], range: [0, 1], visible: false, fixedrange: true },
    hoversubplots: "axis",
    shapes: shapes.map(styledShape),
  });

  const draw = () => {
    if (!figures) return;
    for (const chart of charts) {
      const isNew = !chart.on;
      const { data, layout } = figures[chart.dataset.chart];
      Plotly.react(chart, data.map((trace) => styledTrace(trace, layout, chart === charts[0])), styledLayout(layout), CONFIG);
      if (isNew) watch(chart);
    }
    ends.forEach((field, end) => {
      if (document.activeElement !== field) field.value = onLocalClock(shownRange()[end]).slice(0, 16);
    });
    const help = isZoomed() ? "Double-click a chart to zoom out" : "Drag across a chart to zoom";
    note.textContent = `${figures.note} ${help}, or click it to see that moment.`.trim();
  };

  const setRange = (from, to) => {
    const url = new URL(location);
    for (const [name, ms] of Object.entries({ from, to })) {
      if (ms) url.searchParams.set(name, inUrl(ms));
      else url.searchParams.delete(name);
    }
    history.replaceState(null, "", url);
    document.dispatchEvent(new Event("range-changed"));
  };

  const visit = (ms) => {
    if (ms >= figures.moments_from) travelTo(ms);
    else note.textContent = `That moment is past retention: moments are kept from ${new Date(figures.moments_from).toLocaleString()}.`;
  };

  const watch = (chart) => {
    chart.on("plotly_relayout", (changes) => {
      if ("xaxis.range[0]" in changes || "xaxis.range[1]" in changes) setRange(...chart.layout.xaxis.range.map(fromLocalClock));
    });
    chart.on("plotly_doubleclick", () => setRange());
    // Plotly passes on a press that did not become a drag.
    chart.addEventListener("click", ({ target, clientX }) => {
      if (!target.matches(".nsewdrag")) return;
      const { left, width } = target.getBoundingClientRect();
      const [from, to] = chart.layout.xaxis.range.map((text) => Date.parse(`${text.replace(" ", "T")}Z`));
      const reading = new Date(from + ((clientX - left) / width) * (to - from)).toISOString().slice(0, 19);
      const isSecond = click;
      clearTimeout(click);
      click = setTimeout(() => (isSecond || visit(Date.parse(reading)), (click = undefined)), DOUBLE_CLICK_MS);
    });
  };

  const fetched = async (query) => {
    const answer = await fetch(`${section.dataset.url}?${query}`, { signal: request.signal });
    const body = await answer.json();
    if (answer.ok) return body;
    throw new RangeError(Object.entries(body).map(([name, problems]) => `${name}: ${problems.join(" ")}`).join(" "));
  };

  const load = async () => {
    request?.abort();
    request = new AbortController();
    askedAt = Date.now();
    const query = new URLSearchParams([...asked()].filter(([name]) => ["from", "to", "tz", "range"].includes(name)));
    if (controls?.quota) query.set("quota", controls.quota.value);
    if (section.dataset.at) query.set("at", section.dataset.at);
    for (const choice of rangeChoices) choice.checked = !isZoomed() && choice.value === (query.get("range") ?? "day");
    const hasMembers = charts.some((chart) => chart.dataset.chart === "members");
    try {
      const [main, more] = await Promise.all([fetched(query), hasMembers && fetched(`${query}&chart=members`)]);
      figures = { ...more, ...main, note: main.note.includes("Thinned") || !more ? main.note : more.note };
    } catch (error) {
      if (error instanceof RangeError) note.textContent = error.message;
      else if (error.name !== "AbortError") note.textContent = "The charts could not be loaded. They keep trying.";
      return;
    }
    for (const name of section.querySelectorAll("[data-quota-name]")) name.textContent = controls.quota.selectedOptions[0].text;
    draw();
  };

  const chooseRange = ({ value }) => {
    const url = new URL(location);
    url.searchParams.set("range", value);
    history.replaceState(null, "", url);
    setRange();
  };

  controls?.addEventListener("change", ({ target }) => {
    if (target.name === "range") chooseRange(target);
    else if (ends.includes(target)) setRange(...ends.map((field) => Date.parse(field.value)));
    else load();
  });
  controls?.addEventListener("submit", (event) => event.preventDefault());
  document.addEventListener("range-changed", load);
  document.addEventListener("theme-changed", draw);
  // A long range takes a while to move by a pixel.
  const isDue = () => {
    if (!figures) return true;
    const [from, to] = shownRange();
    const isFixed = section.dataset.at || asked().has("to");
    return !isFixed && Date.now() - askedAt > Math.min((to - from) / PIXELS, LONGEST_SECONDS * 1000) - 1000;
  };
  setInterval(() => !document.hidden && isDue() && load(), RELOAD_SECONDS * 1000);
  const chosenWhileLoading = rangeChoices.find((choice) => choice.checked && !choice.defaultChecked);
  if (chosenWhileLoading) chooseRange(chosenWhileLoading);
  else load();
}
