// An action's times are typed in the user's time zone. Without this script, they are in UTC.
{
  const { zone, until, starts_at: start } = document.querySelector("form[data-once]").elements;
  const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (!until?.value && !start?.value) zone.value ||= ownZone;
  for (const label of document.querySelectorAll("[data-zone]")) label.textContent = zone.value || "UTC";

  const next = (hour, weekday) => {
    const time = new Date();
    time.setHours(hour, 0, 0, 0);
    while (time <= Date.now() || time.getDay() !== weekday) time.setDate(time.getDate() + 1);
    return time;
  };
  const usualEnds = { "In 2 h": Date.now() + 2 * 3600e3, "Friday 18:00": +next(18, 5), "Monday 9:00": +next(9, 1) };
  for (const [words, ms] of zone.value === ownZone ? Object.entries(usualEnds) : []) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "chip", textContent: words });
    button.addEventListener("click", () => (until.value = onLocalClock(ms).slice(0, 16)));
    document.querySelector(".soon")?.append(button);
  }
}
