// One variable across the group's threads.
import { element, muted } from "./elements.js";
import { HeatMap, columnsFor, key, rangeOf, scale } from "./heat.js";

const MAX_PARTS = 256; // Of one variable, to choose from.
const STATES = { inactive: "is inactive here", cut: "was not recorded this far" };

export class ThreadsPanel {
  constructor(replay, view) {
    Object.assign(this, { replay, view, parts: new Map() });
    const columns = columnsFor(replay.threads, replay.size[1] > 1 ? replay.size[0] : 0);
    const choose = (thread) => view.go(replay.stepAt(thread, view.step.moment));
    this.map = new HeatMap(replay.threads, columns, (thread) => this.describe(thread), choose);
    this.head = element("div", { class: "wb-title" });
    this.node = element(
      "div",
      { role: "group", "aria-label": "Threads" },
      this.head,
      this.map.node,
    );
  }

  // The one that is pinned, or else the latest that was assigned. With the depth of its call.
  chosen() {
    const { replay, view } = this;
    for (let call = view.step; call; call = call.caller) {
      if (replay.inScope(call).includes(view.pinned)) return [view.pinned, call.depth];
    }
    if (view.pinned) return [view.pinned, 0];
    const visible = replay.inScope(view.step);
    for (let i = view.step.index; i >= Math.max(0, view.step.index - 100); i--) {
      const step = view.steps[i];
      const assigned = step.depth === view.step.depth ? [...replay.assigned(step).keys()] : [];
      const found = assigned.findLast((variable) => visible.includes(variable));
      if (found) return [found, step.depth];
    }
    return [visible.at(-1) ?? 0, view.step.depth];
  }

  draw() {
    const { replay, view } = this;
    const [[variable, depth], { moment }] = [this.chosen(), view.step];
    const leaves = [];
    for (const leaf of replay.decoder.leaves(replay.typeOf(variable))) {
      if (leaves.push(leaf) === MAX_PARTS) break;
    }
    const part = this.parts.get(variable) ?? 0;
    this.leaf = leaves[part];
    this.name = replay.variables[variable].name;
    const standings = replay.cut.map((_, thread) => replay.standing(thread, moment));
    this.states = standings.map(({ state }) => state);
    this.values = standings.map(({ end, state }, thread) =>
      state === "active" && depth && this.leaf
        ? replay.decoder.member(this.leaf, replay.held(thread, variable, depth, end, moment))
        : null,
    );
    const range = rangeOf(this.values);
    this.map.draw(this.values, range, (n) => [this.states[n], n === view.step.thread && "chosen"]);

    const options = leaves.map(({ label }, i) =>
      element("option", { selected: i === part }, label),
    );
    const select = leaves.length > 1 && element("select", { "aria-label": "Part" }, ...options);
    if (select) {
      select.onchange = () => {
        this.parts.set(variable, select.selectedIndex);
        view.pin(variable, true);
      };
    }
    const count = (wanted) => this.states.filter((state) => state === wanted).length;
    const facts = [
      element("b", {}, this.name),
      select,
      muted(depth ? "across the threads" : "is not in scope here"),
      element(
        "span",
        { class: "wb-legend" },
        scale(range),
        `${count("active")} of ${replay.threads} active`,
        key("inactive", "inactive"),
        count("cut") > 0 && key("cut", "not kept"),
        key("chosen", "this thread"),
      ),
    ];
    this.head.replaceChildren(...facts.filter(Boolean));
  }

  describe(thread) {
    const [name, value] = [`thread ${this.replay.threadName(thread)}`, this.values[thread]];
    if (this.states[thread] !== "active") return `${name} ${STATES[this.states[thread]]}`;
    if (value === null) return `${name}: ${this.name} is not set`;
    return `${name}: ${this.name}${this.leaf.label} = ${this.replay.decoder.text(this.leaf.type, value)}`;
  }
}
