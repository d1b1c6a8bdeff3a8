// A view of the dashboard. It puts the markup that board.py writes in place, and sends back clicks.
import { History, plotHistory } from "./history.js";

// The capture states in which each button works.
const ENABLED = { start: ["idle"], arm: ["idle"], stop: ["recording", "armed"] };

export class View {
  #el;
  #send;
  #history;
  #drawHistory;
  #parts = {};
  #tab = "";
  #clicks = new Map(); // The buttons that the kernel has yet to answer, by an id.
  #offline = "";
  #figure = null;
  #askedForPlotly = false;
  #sizes = new ResizeObserver(() => this.#draw());

  // `send` takes a message for the kernel. Views of one kernel may share a `history`.
  constructor(el, frame, send, history = new History()) {
    [this.#el, this.#send, this.#history] = [el, send, history];
    el.innerHTML = frame;
    this.#drawHistory = plotHistory(this.#one(".wb-history"), history);
    for (const place of this.#all(".wb-history, [data-plot]")) this.#sizes.observe(place);
    this.#one(".wb-dashboard").addEventListener("click", ({ target, detail }) => {
      const button = target.closest("button[data-action]");
      if (button && detail < 2) this.#click(button); // A double click is one click.
    });
    this.#one(".wb-dashboard").addEventListener("keydown", ({ key, target }) => {
      if (key === "Enter" && target.name) this.#one(`[data-action=${target.name}]`)?.click();
    });
    // Keeps JupyterLab from taking Enter and Space for its own shortcuts.
    el.dataset.lmSuppressShortcuts = true;
    this.timer = setInterval(() => history.cells.at(-1)?.[1] === null && this.#drawHistory(), 1000);
  }

  // The names of the parts that it shows.
  get parts() {
    const slots = this.#all("[data-slot]").map((slot) => slot.dataset.slot);
    return [...slots, "tab", "capturing", "history", "recent"];
  }

  receive({ parts, figure, plotly, done }, buffers) {
    if (parts) this.#show(parts);
    if (plotly) globalThis.workbenchPlotly ??= evaluate(new TextDecoder().decode(buffers[0]));
    if (figure) this.#figure = figure;
    if (plotly || figure) this.#draw();
    this.#clicks.get(done)?.removeAttribute("aria-busy");
    if (this.#clicks.delete(done) && !this.#clicks.size) this.#open(this.#parts.tab);
  }

  // Hides the figures and disables the controls, for as long as there is a `reason`.
  setOffline(reason) {
    if (reason === this.#offline) return;
    this.#offline = reason;
    const notice = this.#one(".wb-offline");
    [notice.textContent, notice.hidden] = [`⚠ ${reason}`, !reason];
    this.#one(".wb-dashboard").toggleAttribute("data-offline", Boolean(reason));
    for (const button of this.#clicks.values()) button.removeAttribute("aria-busy");
    this.#clicks.clear();
    if (reason) for (const slot of this.#all("[data-slot]")) slot.replaceChildren();
    else this.#show(this.#parts);
    this.#enable();
  }

  // Opens a tab at once, and tells the kernel, which may be busy.
  openTab(name) {
    this.#open(name);
    this.#ask(this.#one(`[role=tab][value=${name || "history"}]`), { action: "tab", value: name });
  }

  get tab() {
    return this.#tab;
  }

  close() {
    clearInterval(this.timer);
    this.#sizes.disconnect();
    globalThis.workbenchPlotly?.purge(this.#one("[data-plot]"));
  }

  #one(selector) {
    return this.#el.querySelector(selector);
  }

  #all(selector) {
    return [...this.#el.querySelectorAll(selector)];
  }

  #show(parts) {
    Object.assign(this.#parts, parts);
    if (this.#offline) return;
    for (const [name, text] of Object.entries(parts)) {
      const slot = this.#one(`[data-slot=${name}]`);
      if (slot) slot.innerHTML = text;
      if (name === "tab" && !this.#clicks.size) this.#open(text);
      if (name === "capturing") this.#enable();
      if (name === "history" || name === "recent") {
        this.#history.add(text);
        this.#drawHistory();
      }
    }
  }

  #enable() {
    const state = this.#offline ? "" : this.#parts.capturing;
    this.#one(".wb-dashboard").dataset.capturing = state;
    for (const control of this.#all("button, input")) {
      const states = ENABLED[control.dataset.action];
      control.disabled = states ? !states.includes(state) : Boolean(this.#offline);
    }
  }

  #open(name) {
    this.#tab = name;
    for (const tab of this.#all("[role=tab]")) tab.setAttribute("aria-selected", tab.value === name);
    for (const panel of this.#all("[role=tabpanel]")) panel.hidden = panel.dataset.tab !== name;
  }

  #click(button) {
    const { action } = button.dataset;
    if (action === "tab") return this.openTab(button.value === this.#tab ? "" : button.value);
    if (button.hasAttribute("aria-busy")) return;
    button.setAttribute("aria-busy", true); // A running cell makes a click wait.
    const fields = this.#all("input").map((box) => [
      box.name,
      box.type === "checkbox" ? box.checked : box.value,
    ]);
    this.#ask(button, { ...Object.fromEntries(fields), action, value: button.value });
  }

  #ask(button, request) {
    const click = `${Math.random()}`;
    this.#clicks.set(click, button);
    this.#send({ ...request, click });
  }

  #draw() {
    this.#drawHistory();
    const place = this.#one("[data-plot]");
    if (!this.#figure || !place.clientWidth) return;
    if (globalThis.workbenchPlotly) {
      const { data, layout, config } = structuredClone(this.#figure);
      globalThis.workbenchPlotly.react(place, data, { ...layout, width: place.clientWidth }, config);
    } else if (!this.#askedForPlotly) {
      this.#askedForPlotly = true; // The kernel sends its script, so no network is needed.
      this.#send({ action: "plotly" });
    }
  }
}

function evaluate(script) {
  const module = { exports: {} };
  // With `define` hidden, it exports to `module` even where RequireJS is loaded.
  new Function("module", "exports", "define", script)(module, module.exports);
  return module.exports;
}
