// Draws the server's Plotly figures in the page's colours and the reader's time zone.
{
  const RELOAD_SECONDS = 15;
  const CONFIG = { displayModeBar: false, showSendToCloud: false, responsive: true, showTips: false, doubleClick: false };
  const section = document.getElementById("charts");
  const controls = document.getElementById("chart-controls");
  const note = document.getElementById("chart-note");
  const charts = section.querySelectorAll("[data-chart]");
  let figures, view, request, zoom;

  const colour = (name, opacity = 1) => {
    const probe = section.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
    probe.remove();
    return `rgba(${red},${green},${blue},${opacity})`;
  };

  // Plotly knows no time zones, so it gets the local clock's reading.
  const local = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60000).toISOString().slice(0, 23);

  const styledTrace = (trace) => ({
    ...trace,
    x: trace.x.map(local),
    line: { ...trace.line, color: colour(trace.meta) },
    marker: { ...trace.marker, color: colour(trace.meta), line: { width: 0 } },
    fillcolor: colour(trace.meta, 0.14),
    cliponaxis: false,
  });

  const styledLayout = ({ xaxis, yaxis, shapes }) => ({
    uirevision: view,
    margin: { l: 8, r: 8, t: 10, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(section).fontFamily, size: 11, color: colour("muted") },
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line-strong"), font: { color: colour("text") } },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: { ...xaxis, range: zoom?.slice() ?? xaxis.range.map(local), automargin: true, showgrid: false, nticks: 8, linecolor: colour("line-strong"), spikecolor: colour("muted"), spikethickness: 1 },
    yaxis: { ...yaxis, automargin: true, fixedrange: true, zeroline: false, ticklabelstandoff: 6, gridcolor: colour("line") },
    shapes: shapes.map((gap) => ({ ...gap, x0: local(gap.x0), x1: local(gap.x1), fillcolor: colour("muted", 0.13), line: { width: 0 } })),
  });

  const draw = () => {
    if (!figures) return;
    for (const chart of charts) {
      const isNew = !chart.on;
      const { data, layout } = figures[chart.dataset.chart];
      Plotly.react(chart, data.map(styledTrace), styledLayout(layout), CONFIG);
      if (isNew) watchZoom(chart);
    }
    note.textContent = `${figures.note} ${zoom ? "Double-click a chart to zoom out." : ""}`.trim();
  };

  // Both charts share one zoom, which outlasts a reload.
  const watchZoom = (chart) => {
    chart.on("plotly_relayout", (changes) => {
      if (!("xaxis.range[0]" in changes || "xaxis.range[1]" in changes)) return;
      zoom = chart.layout.xaxis.range.slice();
      setTimeout(draw);
    });
    chart.on("plotly_doubleclick", () => {
      zoom = undefined;
      setTimeout(draw);
    });
  };

  const load = async () => {
    request?.abort();
    request = new AbortController();
    const query = new URLSearchParams(new FormData(controls)).toString();
    try {
      const answer = await fetch(`${section.dataset.url}?${query}`, { signal: request.signal });
      [figures, view] = [await answer.json(), query];
    } catch (error) {
      if (error.name !== "AbortError") note.textContent = "The charts could not be loaded. They keep trying.";
      return;
    }
    if (controls.quota) document.getElementById("quota-caption").textContent = controls.quota.selectedOptions[0].text;
    draw();
  };

  controls.addEventListener("input", ({ target }) => {
    if (target.name === "range") zoom = undefined;
    load();
  });
  document.addEventListener("theme-changed", draw);
  setInterval(() => document.hidden || load(), RELOAD_SECONDS * 1000);
  load();
}
