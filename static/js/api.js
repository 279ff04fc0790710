// Swagger UI is dark under a class of its own.
{
  const follow = () => document.documentElement.classList.toggle("dark-mode", isDark());
  document.addEventListener("theme-changed", follow);
  follow();
}
