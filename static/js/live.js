// The URL holds the whole view. Links marked data-view and fields marked data-param change it;
// a refresh fetches it again and swaps the live parts. Forms stand outside those, and keep their text.
{
  const refresher = document.getElementById("refresher");
  const offline = document.getElementById("offline");
  const refresh = () => htmx.trigger(refresher, "refresh");
  const on = (type, listener) => document.addEventListener(type, listener);

  const show = (url) => {
    history.replaceState(null, "", url);
    refresh();
  };

  on("click", (event) => {
    const link = event.target.closest("a[data-view]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    show(link.href);
  });

  on("keydown", (event) => {
    if (event.key !== " " || !event.target.matches("a[role=button]")) return;
    event.preventDefault();
    event.target.click();
  });

  let typing;
  on("input", ({ target }) => {
    if (!target.matches("[data-param]")) return;
    const url = new URL(location);
    if (target.value) url.searchParams.set(target.name, target.value);
    else url.searchParams.delete(target.name);
    url.searchParams.delete("page");
    history.replaceState(null, "", url);
    clearTimeout(typing);
    typing = setTimeout(refresh, target.type === "search" ? 150 : 0);
  });

  on("submit", (event) => {
    if (event.target.querySelector("[data-param]")) event.preventDefault();
  });

  const localise = () => {
    for (const time of document.querySelectorAll("time[data-exact]")) {
      const detail = time.dataset.exact === "seconds" ? { second: "2-digit", timeZoneName: "short" } : {};
      const parts = { weekday: "short", year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", ...detail };
      time.textContent = new Date(time.dateTime).toLocaleString([], parts);
    }
  };
  localise();
  on("htmx:afterSwap", localise);

  on("mouseover", ({ target }) => {
    if (target.matches("time")) target.title = new Date(target.dateTime).toLocaleString();
  });

  if (refresher) {
    // The delay starts at the response, so pages whose requests once coincided drift apart.
    let next;
    const pause = () => {
      clearTimeout(next);
      next = setTimeout(tick, refresher.dataset.seconds * 1000);
    };
    const tick = () => {
      const isBusy = refresher.matches(".htmx-request") || !getSelection().isCollapsed;
      if (!document.hidden && !isBusy) refresh();
      pause();
    };
    if (refresher.dataset.seconds) {
      pause();
      on("htmx:afterRequest", pause);
      on("visibilitychange", tick);
    }

    // The ETag identifies what is on the screen. While it is fresh, the server answers 304.
    on("htmx:configRequest", ({ detail }) => {
      if (refresher.dataset.tag) detail.headers["If-None-Match"] = refresher.dataset.tag;
    });
    on("htmx:afterRequest", ({ detail: { xhr } }) => {
      if (xhr.status !== 200 && xhr.status !== 304) return;
      if (xhr.status === 200) refresher.dataset.tag = xhr.getResponseHeader("ETag") ?? "";
      const times = xhr.getResponseHeader("Queuedeck-Times");
      if (times) advanceAges(JSON.parse(times));
      offline.hidden = true;
    });

    // With no cluster in its URL, the cascade can turn to another, which its heading must follow.
    const subject = () => document.querySelector("[data-of]")?.dataset.of;
    const firstSubject = subject();
    on("htmx:afterSwap", () => subject() === firstSubject || location.reload());

    on("htmx:responseError", ({ detail }) => {
      if (detail.xhr.status === 404) location.reload();
      else if (detail.xhr.status >= 429) offline.hidden = false;
    });
    for (const failure of ["htmx:sendError", "htmx:timeout"]) on(failure, () => (offline.hidden = false));
  }
}
