// Draws the server's Plotly figures in the page's colours and the reader's time zone.
{
  const RELOAD_SECONDS = 15;
  const CONFIG = { displayModeBar: false, showSendToCloud: false, responsive: true, showTips: false };
  const section = document.getElementById("charts");
  const controls = document.getElementById("chart-controls");
  const note = document.getElementById("chart-note");
  let figures, view, request;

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
    xaxis: { ...xaxis, range: xaxis.range.map(local), automargin: true, showgrid: false, nticks: 8, linecolor: colour("line-strong"), spikecolor: colour("muted"), spikethickness: 1 },
    yaxis: { ...yaxis, automargin: true, fixedrange: true, zeroline: false, ticklabelstandoff: 6, gridcolor: colour("line") },
    shapes: shapes.map((gap) => ({ ...gap, x0: local(gap.x0), x1: local(gap.x1), fillcolor: colour("muted", 0.13), line: { width: 0 } })),
  });

  const draw = () => {
    if (!figures) return;
    for (const chart of section.querySelectorAll("[data-chart]")) {
      const { data, layout } = figures[chart.dataset.chart];
      Plotly.react(chart, data.map(styledTrace), styledLayout(layout), CONFIG);
    }
    note.textContent = figures.note;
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

  controls.addEventListener("input", load);
  document.addEventListener("theme-changed", draw);
  setInterval(() => document.hidden || load(), RELOAD_SECONDS * 1000);
  load();
}
