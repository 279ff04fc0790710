// Runs the header's search box. "/" focuses it, and the arrow keys go through its suggestions.
{
  const PAUSE_MS = 120;
  const form = document.getElementById("finder");
  const box = form.elements.search;
  const list = document.getElementById("suggestions");
  let typing, request;

  const chosen = () => list.querySelector("[aria-selected=true]");

  const choose = (option) => {
    for (const child of list.children) child.ariaSelected = child === option;
    if (option) box.setAttribute("aria-activedescendant", option.id);
    else box.removeAttribute("aria-activedescendant");
    option?.scrollIntoView({ block: "nearest" });
  };

  const show = (html) => {
    list.innerHTML = html;
    list.hidden = !html;
    box.ariaExpanded = !list.hidden;
    choose(null);
  };

  const cancel = () => {
    clearTimeout(typing);
    request?.abort();
  };

  const close = () => {
    cancel();
    show("");
  };

  const suggest = async () => {
    cancel();
    if (!box.value.trim()) return close();
    request = new AbortController();
    try {
      const url = `${form.dataset.suggestions}?${new URLSearchParams(new FormData(form))}`;
      const answer = await fetch(url, { signal: request.signal });
      show(answer.ok && !answer.redirected ? await answer.text() : "");
    } catch (error) {
      if (error.name !== "AbortError") show(""); // Enter still searches.
    }
  };

  box.addEventListener("input", () => {
    cancel();
    choose(null);
    typing = setTimeout(suggest, PAUSE_MS);
  });

  box.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const places = [null, ...list.children];
    if (step && list.hidden) suggest();
    else if (step) choose(places.at((places.indexOf(chosen()) + step) % places.length));
    else if (event.key === "Enter" && chosen()) chosen().click();
    else if (event.key === "Escape") list.hidden ? box.blur() : close();
    else return;
    event.preventDefault();
  });

  box.addEventListener("blur", close);
  list.addEventListener("mousedown", (event) => event.preventDefault()); // This keeps the focus in the box.

  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=radio], [type=checkbox]), textarea, select");
    const isCommand = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
    if (event.key !== "/" || isTyping || isCommand) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}
