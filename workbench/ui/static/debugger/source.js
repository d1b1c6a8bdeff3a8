// The source, with the current line marked and each line's latest values beside it.
import { element } from "./elements.js";
import { nextRun } from "./moves.js";

export class SourcePanel {
  constructor(replay, view) {
    Object.assign(this, { replay, view, listings: new Map() });
    this.tabs = replay.files.map((file) =>
      element(
        "button",
        { role: "tab", title: file.name, onclick: () => this.open(file) },
        file.label,
      ),
    );
    this.scroller = element("div", { class: "wb-source" });
    const longest = Math.max(...replay.files.map((file) => file.lines.length));
    this.scroller.style.setProperty("--wb-lines", longest);
    const list = this.tabs.length > 1 && element("div", { role: "tablist" }, ...this.tabs);
    this.node = element("div", { class: "wb-files" }, list, this.scroller);
  }

  // Its markup is made by the kernel, which has escaped the text.
  rowsOf(file) {
    if (!this.listings.has(file)) {
      const rows = file.lines.map(([line, markup, isCode]) => {
        const [code, values] = [element("code"), element("span", { class: "wb-values" })];
        code.innerHTML = markup;
        const onclick = (event) => {
          const { steps, step } = this.view;
          if (!getSelection().isCollapsed && !event.shiftKey) return;
          this.view.go(nextRun(steps, step, event.shiftKey ? -1 : 1, file.name, line));
        };
        const number = element("span", { class: "wb-muted" }, line);
        const node = element("div", { "data-line": line, onclick }, number, code, values);
        return { line, isCode, node, values };
      });
      this.listings.set(file, rows);
    }
    return this.listings.get(file);
  }

  draw() {
    this.open(this.replay.files.find((file) => file.name === this.view.step.mark.file));
    const row = this.scroller.querySelector("[aria-current]");
    const { scrollTop, clientHeight } = this.scroller;
    const top = row ? row.offsetTop - scrollTop : 0;
    if (row && (top < 20 || top > clientHeight - 40)) {
      this.scroller.scrollTop = row.offsetTop - clientHeight / 3;
    }
  }

  open(file) {
    const { steps, step: now } = this.view;
    const rows = this.rowsOf(file);
    if (file !== this.file) this.scroller.replaceChildren(...rows.map((row) => row.node));
    this.file = file;
    this.tabs.forEach((tab, i) => tab.setAttribute("aria-selected", this.replay.files[i] === file));
    const [latest, marks, ran, valued] = [new Map(), new Set(), new Set(), new Set()];
    for (const step of steps) {
      if (step.mark.file !== file.name) continue;
      marks.add(step.mark);
      if (step.acts) valued.add(step.mark.line);
      if (step.index <= now.index) latest.set(step.mark.line, step);
    }
    for (const mark of marks) for (let n = mark.line; n <= mark.last_line; n++) ran.add(n);
    const holds = ({ mark }, n) => mark.file === file.name && mark.line <= n && n <= mark.last_line;
    const callers = [];
    for (let call = now.caller; call; call = call.caller) callers.push(call);
    for (const { line, isCode, node, values } of rows) {
      const text = latest.has(line) ? this.replay.effects(latest.get(line)) : "";
      if (values.title !== text) values.textContent = values.title = text;
      node.classList.toggle("wb-wide", !valued.has(line));
      node.classList.toggle("wb-ran", ran.has(line));
      node.classList.toggle("wb-never", isCode && !ran.has(line) && !this.replay.cut[now.thread]);
      node.classList.toggle("wb-now", holds(now, line));
      node.classList.toggle(
        "wb-caller",
        callers.some((call) => holds(call, line)),
      );
      node.ariaCurrent = holds(now, line) && now.mark.line === line ? "step" : null;
    }
  }
}
