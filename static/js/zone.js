// Times are typed on the reader's own clock. Without this script, they are in UTC.
{
  const zone = document.querySelector("input[name=zone]");
  const isTyped = [...document.querySelectorAll("[type=datetime-local]")].some((field) => field.value);
  if (!isTyped) zone.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
  for (const label of document.querySelectorAll("[data-zone]")) label.textContent = zone.value || "UTC";
}
