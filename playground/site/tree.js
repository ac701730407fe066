// The file tree. It is built once for each machine and then only marked, so that focus and open folders stay.

/** @typedef {import("./engine.js").Row} Row */

const STATES = ["committed", "modified", "staged", "untracked", "ignored"];

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} path */
const parentOf = (path) => path.slice(0, path.lastIndexOf("/")) || "/";

export class Tree {
  /** @type {Map<string, {line: HTMLElement, fate: HTMLElement, why: HTMLElement, git: HTMLElement, folder?: HTMLDetailsElement}>} */
  #shown = new Map();
  #list;
  #onChange;

  /**
   * @param {HTMLElement} list
   * @param {(path: string, state: string) => void} onChange
   */
  constructor(list, onChange) {
    this.#list = list;
    this.#onChange = onChange;
  }

  /**
   * @param {Row[]} rows
   * @param {string} cwd
   */
  show(rows, cwd) {
    if (rows.length !== this.#shown.size || rows.some((row) => !this.#shown.has(row.path))) this.#build(rows, cwd);
    for (const row of rows) {
      const parts = this.#shown.get(row.path);
      if (!parts) continue;
      parts.line.className = `row ${row.fate ?? ""}`;
      parts.fate.textContent = row.fate;
      parts.why.textContent = row.why;
      parts.git.dataset.state = row.git ?? "";
      if (parts.git instanceof HTMLSelectElement) parts.git.value = row.git ?? "";
      else parts.git.textContent = row.git;
      if (row.why) this.#reveal(row);
    }
  }

  /** @param {Row} row */
  #reveal({ path, shown }) {
    for (let depth = shown.split("/").length; depth > 1; depth--) {
      path = parentOf(path);
      const folder = this.#shown.get(path)?.folder;
      if (folder) folder.open = true;
    }
  }

  /**
   * The home comes first, and the rest of the machine is folded under "/".
   * @param {Row[]} rows
   * @param {string} cwd
   */
  #build(rows, cwd) {
    const before = new Map(this.#shown);
    const focused = [...before].find(([, { line }]) => line.contains(document.activeElement));
    this.#shown.clear();
    this.#list.replaceChildren();
    /** @type {Map<string, HTMLElement>} */
    const lists = new Map();
    for (const row of rows) {
      const isTop = row.path === "/" || row.shown === "~";
      const name = isTop ? row.shown : row.path.slice(row.path.lastIndexOf("/") + 1) + (row.folder ? "/" : "");
      const [fate, why] = [element("span", "fate"), element("span", "why")];
      const git = row.changeable ? this.#chooser(row) : element("span", "git");
      const label = element("span", "name", row.link ? `${name} → ${row.link}` : name);
      const line = element(row.folder ? "summary" : "div", "row", label, fate, why, git);
      const inside = element("ul", "");
      const folder = row.folder ? element("details", "", line, inside) : undefined;
      if (folder) folder.open = before.get(row.path)?.folder?.open ?? ["~", cwd, `${cwd}/src`].includes(row.shown);
      const item = element("li", "", folder ?? line);
      const siblings = (isTop ? undefined : lists.get(parentOf(row.path))) ?? this.#list;
      if (isTop || row.shown === cwd) siblings.prepend(item);
      else siblings.append(item);
      lists.set(row.path, inside);
      this.#shown.set(row.path, { line, fate, why, git, folder });
    }
    if (focused) this.#shown.get(focused[0])?.git.focus({ preventScroll: true });
  }

  /** @param {Row} row */
  #chooser(row) {
    const chooser = element("select", "git", ...STATES.map((state) => new Option(state)));
    chooser.ariaLabel = `State of ${row.shown} in git`;
    chooser.addEventListener("change", () => this.#onChange(row.path, chooser.value));
    return chooser;
  }
}
