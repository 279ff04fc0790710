// Puts the time picker and the links to reports in the user's time zone.
// Plotly and date fields know no time zones, so they are given the local wall-clock time.
const onLocalClock = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * 60000).toISOString().slice(0, 23);
const inUrl = (ms) => new Date(ms).toISOString().replace(/\.\d+/, "");

const travelTo = (ms) => {
  const url = new URL(location);
  url.searchParams.set("at", inUrl(Math.min(ms, Date.now())));
  url.searchParams.delete("page");
  const quota = document.getElementById("chart-controls")?.quota; // Its default differs from time to time.
  if (quota) url.searchParams.set("quota", quota.value);
  url.hash = "";
  location.assign(url);
};

{
  const picker = document.getElementById("picker");
  if (picker) {
    const field = picker.elements.at;
    picker.parentElement.addEventListener("toggle", () => {
      field.value = onLocalClock(field.dataset.time ? Date.parse(field.dataset.time) : Date.now()).slice(0, 19);
    });
    picker.addEventListener("submit", (event) => {
      event.preventDefault();
      travelTo(Date.parse(field.value));
    });
  }

  const addZone = (link) => {
    const url = new URL(link.href);
    url.searchParams.set("tz", Intl.DateTimeFormat().resolvedOptions().timeZone);
    link.href = url;
  };
  document.querySelectorAll("a[data-with-zone]").forEach(addZone);
  document.addEventListener("click", ({ target }) => {
    const link = target.closest("a[data-with-zone]"); // A refresh may have added the link.
    if (link) addZone(link);
  });
}
