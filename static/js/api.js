// Starts Swagger UI. Only the schema is fetched with the session; "Try it out" sends only the token.
document.addEventListener("DOMContentLoaded", () => {
  const domNode = document.getElementById("swagger-ui");
  SwaggerUIBundle({
    domNode,
    url: domNode.dataset.schema,
    deepLinking: false, // Its deep links are links inside buttons.
    syntaxHighlight: false, // Its colours are hard to read.
    requestInterceptor: (request) => {
      if (request.loadSpec) return request;
      request.credentials = "omit";
      // People also paste a token with the word that Swagger UI puts before it.
      const { Authorization: header } = request.headers;
      if (header) request.headers.Authorization = header.replace(/^(Bearer\s+)+/i, "Bearer ");
      return request;
    },
  });
});

// Swagger UI is dark under a class of its own.
{
  const follow = () => document.documentElement.classList.toggle("dark-mode", isDark());
  document.addEventListener("theme-changed", follow);
  follow();
}

// Swagger UI leaves these without a name for screen readers, and draws them when an endpoint or the dialog is opened.
{
  const names = {
    "[data-param-name] select": (field) => field.closest("[data-param-name]").dataset.paramName,
    "textarea.body-param__text": () => "Request body",
    ".modal-ux": () => "Authorize",
    ".close-modal": () => "Close the dialog",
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
    document.querySelector(".modal-ux:not([role])")?.setAttribute("role", "dialog");
  }).observe(document.documentElement, { childList: true, subtree: true });
}
