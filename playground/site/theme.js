// Light or dark. The choice outlasts a reload, where the browser lets a page remember it.

/** @param {string} [choice] */
function remembered(choice) {
  try {
    if (choice) localStorage.setItem("theme", choice);
    return localStorage.getItem("theme");
  } catch {
    return null;
  }
}

/** @param {HTMLElement} button */
export function offerThemes(button) {
  const apply = (/** @type {string} */ theme) => {
    button.ariaPressed = `${theme === "dark"}`;
    document.documentElement.dataset.theme = theme;
  };
  const chosen = remembered();
  if (chosen) apply(chosen);
  else button.ariaPressed = `${matchMedia("(prefers-color-scheme: dark)").matches}`;
  button.addEventListener("click", () => {
    const theme = button.ariaPressed === "true" ? "light" : "dark";
    apply(theme);
    remembered(theme);
  });
}
