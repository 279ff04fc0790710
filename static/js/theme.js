// Chooses the light or dark theme. This runs before the page is drawn, so that it never flashes.
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (document.documentElement.dataset.theme ?? (systemIsDark.matches ? "dark" : "light")) === "dark";

{
  const root = document.documentElement;
  if (localStorage.theme) root.dataset.theme = localStorage.theme;

  const announce = () => document.dispatchEvent(new Event("theme-changed"));
  systemIsDark.addEventListener("change", announce);

  document.addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    localStorage.theme = root.dataset.theme = isDark() ? "light" : "dark";
    announce();
  });
}
