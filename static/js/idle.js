// Fills in who could start in place of each idle job that is in view. Each answer takes a
// simulation, so they are fetched one at a time, and kept across the page's refreshes.
{
  const KEEP_MS = 120000;
  const answers = new Map();
  let isLoading = false;

  // The answer for all jobs together takes longest, so it comes last.
  const open = () => ["table", ".notice"].flatMap((parent) => [...document.querySelectorAll(`${parent} .forecast[data-url]`)]);
  const isInView = (element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  };
  const isDue = ({ dataset }) => !(Date.now() - answers.get(dataset.url)?.at < KEEP_MS);

  const show = (element) => {
    const html = answers.get(element.dataset.url)?.html;
    if (html) element.innerHTML = html;
  };

  const load = async () => {
    const url = open().find((element) => isDue(element) && isInView(element))?.dataset.url;
    if (!url || isLoading || document.hidden) return;
    isLoading = true;
    let html;
    try {
      const page = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
      html = page.getElementById("brief").content.querySelector(".forecast").innerHTML;
    } catch {
      // The link to the answer stays.
    }
    answers.set(url, { html, at: Date.now() });
    open().filter(({ dataset }) => dataset.url === url).forEach(show);
    isLoading = false;
    load();
  };

  document.addEventListener("htmx:afterSwap", () => open().forEach(show));
  setInterval(load, 500);
  load();
}
