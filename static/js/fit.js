// The server drops a very large request before it can answer at the field.
{
  const manifest = document.querySelector("[data-most]");
  manifest.addEventListener("input", () => {
    const isTooLarge = new Blob([manifest.value]).size > manifest.dataset.most;
    manifest.setCustomValidity(isTooLarge ? manifest.dataset.tooLarge : "");
  });
}
