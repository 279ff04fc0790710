// Fetches the live panel apart from its page, and not through htmx, so that its failures stay its own.
{
  const panel = document.getElementById("live");
  const body = document.getElementById("live-body");
  const failed = document.getElementById("live-failed");
  const [SOON, USUAL, TIMEOUT] = [3000, 30000, 15000];
  let next;

  const show = (html) => {
    const open = [...body.querySelectorAll("details[open]")].map((details) => details.id);
    const scrolled = [...body.querySelectorAll("[id]")].map((element) => [element.id, element.scrollLeft, element.scrollTop]);
    const focused = body.contains(document.activeElement) && document.activeElement.id;
    body.innerHTML = html;
    for (const id of open) document.getElementById(id)?.setAttribute("open", "");
    for (const [id, left, top] of scrolled) document.getElementById(id)?.scrollTo(left, top);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    for (const time of body.querySelectorAll("header time")) time.textContent = new Date(time.dateTime).toLocaleTimeString();
    body.dataset.loaded = "";
  };

  const load = async () => {
    if (panel.ariaBusy === "true") return;
    clearTimeout(next);
    panel.ariaBusy = "true";
    let pause = USUAL;
    try {
      const answer = await fetch(panel.dataset.url, { headers: { "HX-Request": "true" }, signal: AbortSignal.timeout(TIMEOUT) });
      if (!answer.ok || answer.headers.has("HX-Refresh")) throw new Error(answer.statusText);
      const html = await answer.text();
      const problem = new DOMParser().parseFromString(html, "text/html").querySelector("[data-whole] [data-problem]")?.dataset.problem;
      if (problem === "busy") pause = SOON;
      if (problem === "dump" || problem === "not-served") pause = 0;
      if (problem !== "busy" || !("loaded" in body.dataset)) show(html);
      failed.hidden = true;
    } catch {
      failed.hidden = false;
      if (!("loaded" in body.dataset)) body.replaceChildren();
    }
    panel.ariaBusy = "false";
    if (pause) next = setTimeout(tick, pause);
  };

  // Each reading costs the cluster, so none is made for a panel that nobody looks at.
  const tick = () => {
    const isSeen = !document.hidden && panel.getBoundingClientRect().top < innerHeight;
    if (isSeen && getSelection().isCollapsed) load();
    else next = setTimeout(tick, 1000);
  };

  document.getElementById("live-again")?.addEventListener("click", (event) => {
    event.preventDefault();
    load();
  });
  load();
}
