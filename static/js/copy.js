// Unlike navigator.clipboard, the copy command also works where the page is served without TLS.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const fill = (event) => {
    event.clipboardData.setData("text/plain", button.dataset.copy);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  button.lastElementChild.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
});
