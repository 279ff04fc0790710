// Guards every POST form against being sent twice, and scrolls to its first error.
{
  const sent = new Set();

  // The second click of a double click may land on a button of the page that the first has loaded.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
  });

  // The browser drops the answer to a form that is sent again, and that answer may hold a secret.
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.matches("[data-once]")) return;
    if (sent.has(form)) return event.preventDefault();
    sent.add(form);
    // This is deferred, so that the value of the pressed button is still sent.
    setTimeout(() => form.querySelector(".primary")?.toggleAttribute("disabled", true));
  });

  // The Back button may bring the page back as it was left.
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    for (const form of sent) form.querySelector(".primary")?.removeAttribute("disabled");
    sent.clear();
  });

  // After this, a reload fetches the page, and does not send the form that made the secret again.
  if (document.getElementById("secret")) history.replaceState(null, "", location.href);

  // A refused form comes back with its page scrolled to the top, so bring its first error into view.
  const error = document.querySelector("form[method=post] [role=alert]");
  if (error) {
    // Passwords come back empty, so they must be typed again from the first.
    error.closest("form").querySelector("[aria-invalid], [type=password]")?.focus({ preventScroll: true });
    const { top, bottom } = error.getBoundingClientRect();
    if (top < 0 || bottom > innerHeight) error.scrollIntoView({ block: "center" });
  }
}
