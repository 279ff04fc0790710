// Applies each change to a report's form at once, so the downloads always match it.
{
  const question = document.getElementById("question");
  const { period, from, to } = question.elements;
  document.getElementById("zones").append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));

  question.addEventListener("input", ({ target }) => {
    if (target === period) from.value = to.value = "";
    if (target === from || target === to) period.value = "";
    period.options[0].text = from.value || to.value ? "From and until" : (period.dataset.default ?? "Last 7 days");
  });
  question.addEventListener("change", () => {
    history.replaceState(null, "", `?${new URLSearchParams([...new FormData(question)].filter(([, value]) => value))}`);
    htmx.trigger("#refresher", "refresh");
  });
  // An error in the form is shown in place of the report.
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (detail.xhr.status !== 400) return;
    detail.shouldSwap = true;
    detail.isError = false;
    document.getElementById("refresher").dataset.tag = ""; // The last report is off the screen.
  });
}
