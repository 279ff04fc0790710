// Keeps the reader's place through a refresh. htmx gives focus back only to an element with an id,
// and the browser cannot hold on to a row that is replaced.
{
  // A link is identified by its URL and by its index among the links with that URL.
  const links = () => {
    const seen = new Map();
    const nth = (href) => seen.set(href, (seen.get(href) ?? 0) + 1).get(href);
    const key = (href) => `${nth(href)} ${href}`;
    return new Map([...document.querySelectorAll("main a[href]")].map((link) => [key(link.getAttribute("href")), link]));
  };
  const topOf = (link) => link.getBoundingClientRect().top;
  let before;
  let view = location.search;

  document.addEventListener("htmx:beforeSwap", () => {
    const all = [...links()];
    const isSameView = view === location.search; // What the reader folds or filters is meant to move.
    view = location.search;
    before = {
      focused: all.find(([, link]) => link === document.activeElement)?.[0],
      tops: scrollY && isSameView ? all.map(([key, link]) => [key, topOf(link)]).filter(([, top]) => top > 0 && top < innerHeight) : [],
      scrolled: [...document.querySelectorAll(".scroll[id]")].map((box) => [box.id, box.scrollLeft]),
      unfolded: [...document.querySelectorAll("details[id][open]")].map((details) => details.id),
    };
  });

  document.addEventListener("htmx:afterRequest", () => {
    if (!before) return;
    for (const id of before.unfolded) document.getElementById(id)?.setAttribute("open", "");
    const now = links();
    now.get(before.focused)?.focus({ preventScroll: true });
    for (const [id, left] of before.scrolled) document.getElementById(id)?.scrollTo({ left });
    const moves = before.tops.filter(([key]) => now.has(key)).map(([key, top]) => topOf(now.get(key)) - top);
    scrollBy(0, moves.sort((a, b) => a - b)[moves.length >> 1] ?? 0); // Use the median, as a few rows may change places.
    before = null;
  });
}
