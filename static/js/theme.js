// Light or dark. This runs before the page is drawn, so that it never flashes.
{
  const root = document.documentElement;
  if (localStorage.theme) root.dataset.theme = localStorage.theme;

  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => document.dispatchEvent(new Event("theme-changed"));
  systemIsDark.addEventListener("change", announce);

  document.addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : systemIsDark.matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
    announce();
  });
}
