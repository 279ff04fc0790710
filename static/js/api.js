// Swagger UI is dark under a class of its own.
{
  const follow = () => document.documentElement.classList.toggle("dark-mode", isDark());
  document.addEventListener("theme-changed", follow);
  follow();
}

// It leaves these without a name for screen readers, and draws them when an endpoint is opened.
{
  const names = {
    "[data-param-name] select": (field) => field.closest("[data-param-name]").dataset.paramName,
    "textarea.body-param__text": () => "Request body",
    ".responses-table[role=region]": (table) => {
      const endpoint = table.closest(".opblock");
      const method = endpoint.querySelector(".opblock-summary-method").textContent;
      return `Responses of ${method} ${endpoint.querySelector("[data-path]").dataset.path}`;
    },
  };
  new MutationObserver(() => {
    for (const [selector, nameOf] of Object.entries(names)) {
      for (const element of document.querySelectorAll(`${selector}:not([aria-label])`)) {
        element.setAttribute("aria-label", nameOf(element));
      }
    }
  }).observe(document.documentElement, { childList: true, subtree: true });
}
