// The header's menus close on Escape, and when the pointer or the focus goes elsewhere.
{
  const menus = document.querySelectorAll(".menu");
  for (const type of ["click", "focusin"]) {
    document.addEventListener(type, ({ target }) => menus.forEach((menu) => (menu.open &&= menu.contains(target))));
  }
  for (const menu of menus) {
    menu.addEventListener("keydown", ({ key }) => {
      if (key !== "Escape") return;
      menu.open = false;
      menu.querySelector("summary").focus();
    });
  }
}
