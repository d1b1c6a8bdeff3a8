// The debugger's controls, and the state that its panels draw. Nothing here asks the kernel.
import { element, muted } from "./elements.js";
import { AccessesPanel, ArrayPanel } from "./memory.js";
import { MOVES } from "./moves.js";
import { unpack } from "./replay.js";
import { SourcePanel } from "./source.js";
import { ThreadsPanel } from "./threads.js";
import { VariablesPanel } from "./variables.js";

// A label, a move, its direction, its key and what it does. Shift turns any of them round.
const BUTTONS = [
  ["← Back", "over", -1, "ArrowLeft", "The step before, over calls"],
  ["Next →", "over", 1, "ArrowRight", "The next step, over calls"],
  ["↓ Into", "into", 1, "ArrowDown", "The next step, into a call"],
  ["↑ Out", "out", 1, "ArrowUp", "Out of this function"],
  ["Iteration", "iteration", 1, "i", "This line in the loop's next round (I)"],
  ["Barrier", "barrier", 1, "b", "The next barrier (B)"],
];
const KEYS = new Map([
  ...BUTTONS.map(([, move, way, name]) => [name.toLowerCase(), [move, way]]),
  ["home", ["end", -1]],
  ["end", ["end", 1]],
]);

class View {
  constructor(replay) {
    this.replay = replay;
    this.pinned = 0;
    const shared = [...replay.objects.keys()].filter(
      (item) => replay.objects[item].space === "threadgroup" && replay.objects[item].size,
    );
    const [source, variables] = [new SourcePanel(replay, this), new VariablesPanel(replay, this)];
    const below = [
      new AccessesPanel(replay, this),
      new ThreadsPanel(replay, this),
      ...shared.map((item) => new ArrayPanel(replay, this, item)),
    ];
    this.panels = [source, variables, ...below];
    this.node = element(
      "div",
      { class: "wb wb-card wb-debugger", tabindex: 0, "data-lm-suppress-shortcuts": true },
      this.head(),
      ...replay.notes.map((note) => element("div", { class: "wb-note" }, note)),
      this.controls(),
      element("div", { class: "wb-panes" }, source.node, variables.node),
      ...below.map((panel) => panel.node),
      // The output after this one is the same trace, for where there is no kernel.
      element(
        "style",
        {},
        `.wb-trace-${replay.key}, .jp-OutputArea-child:has(.wb-trace-${replay.key}) {display: none}`,
      ),
    );
    this.node.addEventListener("keydown", (event) => this.press(event));
    // A panel redraws what was clicked, and the keys must still come here.
    this.node.addEventListener("click", () => this.keepFocus());
  }

  head() {
    const { replay } = this;
    const options = replay.cut.map((_, thread) => {
      const disabled = replay.starts[thread] === replay.starts[thread + 1];
      return element("option", { disabled }, replay.threadName(thread));
    });
    this.chooser = element("select", { "aria-label": "Thread" }, ...options);
    this.chooser.onchange = () =>
      this.go(replay.stepAt(this.chooser.selectedIndex, this.step.moment));
    this.place = muted();
    const thread = element("label", {}, muted("thread "), this.chooser);
    const about = element("span", { class: "wb-muted wb-legend" }, "recorded on the CPU engine");
    return element(
      "div",
      { class: "wb-head" },
      element("b", {}, replay.name),
      thread,
      this.place,
      about,
    );
  }

  controls() {
    this.buttons = BUTTONS.map(([label, move, way, , title]) => {
      const onclick = (event) => this.move(move, event.shiftKey ? -way : way);
      return element("button", { title: `${title}. With Shift, the other way`, onclick }, label);
    });
    this.slider = element("input", { type: "range", min: 1, "aria-label": "Step" });
    this.slider.oninput = () => this.go(this.steps[this.slider.value - 1]);
    this.counter = element("span", { class: "wb-counter", role: "status" });
    const progress = element("div", { class: "wb-stepper" }, this.slider, this.counter);
    return element("div", { class: "wb-controls" }, ...this.buttons, progress);
  }

  press(event) {
    const [move, way] = KEYS.get(event.key.toLowerCase()) ?? [];
    if (
      !move ||
      event.ctrlKey ||
      event.metaKey ||
      event.altKey ||
      event.target.tagName === "SELECT"
    )
      return;
    event.preventDefault();
    event.stopPropagation();
    this.move(move, event.shiftKey ? -way : way);
    this.keepFocus();
  }

  keepFocus() {
    if (!this.node.matches(":focus-within")) this.node.focus({ preventScroll: true });
  }

  move(name, way) {
    this.go(MOVES[name](this.steps, this.step, way));
  }

  // Holds a variable in the picture of the threads, or lets it go.
  pin(variable, held = this.pinned !== variable) {
    this.pinned = held ? variable : 0;
    this.go(this.step);
  }

  go(step) {
    if (!step) return;
    const { replay } = this;
    this.step = step;
    this.steps = replay.steps(step.thread);
    this.chooser.selectedIndex = step.thread;
    this.place.textContent = `SIMD group ${step.thread >> 5}, lane ${step.thread & 31}`;
    Object.assign(this.slider, { max: this.steps.length, value: step.index + 1 });
    const [at, count] = [step.index + 1, this.steps.length].map((n) => n.toLocaleString("en"));
    this.counter.textContent = `step ${at} of ${count}${replay.cut[step.thread] ? " kept" : ""}`;
    BUTTONS.forEach(([, move, way], i) => {
      this.buttons[i].ariaDisabled = !MOVES[move](this.steps, step, way);
    });
    for (const panel of this.panels) panel.draw();
  }
}

async function render({ model, el }) {
  const replay = await unpack(structuredClone(model.get("_outline")), model.get("_events"));
  const view = new View(replay);
  el.append(view.node);
  view.go(replay.steps(replay.thread)[replay.start]);
  // It can scroll to its line only once it has a size.
  const size = new ResizeObserver(() => view.go(view.step));
  size.observe(view.node.querySelector(".wb-controls"));
  return () => size.disconnect();
}

export default { render };
