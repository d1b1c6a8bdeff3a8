// The variables in scope: those of the current function, and then those of its callers.
import { element, muted } from "./elements.js";
import { UNSET } from "./values.js";

const SHOWN_ROWS = 64; // Of one variable, when it is opened.
const ROW_LENGTH = 8;

export class VariablesPanel {
  constructor(replay, view) {
    Object.assign(this, { replay, view, toggled: new Set() });
    this.node = element("div", { class: "wb-variables", role: "group", "aria-label": "Variables" });
  }

  draw() {
    const rows = [];
    for (let call = this.view.step; call; call = call.caller) {
      const name = call.depth > 1 ? call.mark.function : this.replay.name;
      const own = call === this.view.step;
      rows.push(
        element(
          "div",
          { class: "wb-title" },
          own ? name : `called by ${name}`,
          muted(`line ${call.mark.line}`),
        ),
      );
      const [names, assigned] = [new Set(), this.replay.assigned(this.view.step, call.depth)];
      // The latest come first, since they are mostly what the line is about.
      for (const variable of this.replay.inScope(call).reverse()) {
        const isHidden = names.has(this.replay.variables[variable].name);
        names.add(this.replay.variables[variable].name);
        rows.push(...this.rows(variable, call.depth, assigned.has(variable), isHidden));
      }
    }
    this.node.replaceChildren(...rows);
  }

  rows(variable, depth, isChanged, isHidden) {
    const { replay, view } = this;
    const [{ step }, { decoder }, type] = [view, replay, replay.typeOf(variable)];
    const held = (end) => replay.held(step.thread, variable, depth, end, step.moment);
    const region = held(step.end);
    let lanes;
    const value = decoder.value(
      type,
      region,
      0,
      () => (lanes ??= replay.lanes(step, variable, depth)),
    );
    const isSet = [value].flat(Infinity).some((part) => part !== null);
    const why = region.shared && step.moment >= replay.horizon ? "not kept" : "not set";
    const blank = decoder.leaves(type).next().done ? "" : why; // Such as a sampler.
    const was = isChanged && decoder.value(type, held(replay.startOf(step)));
    const canOpen = Array.isArray(value) && isSet && !region.shared;
    const isOpen = canOpen && this.toggled.has(variable) !== (type.kind === "simd_matrix");
    const toggle = () => {
      if (!this.toggled.delete(variable)) this.toggled.add(variable);
      this.draw();
    };
    const { name } = replay.variables[variable];
    const text = isSet ? decoder.text(type, value) : "";
    const row = element(
      "div",
      {
        class: `wb-variable ${isChanged ? "wb-changed" : ""} ${isHidden ? "wb-hidden" : ""}`,
        "data-variable": name,
      },
      canOpen
        ? element("button", {
            "aria-expanded": `${isOpen}`,
            "aria-label": `Open ${name}`,
            onclick: toggle,
          })
        : element("span"),
      element(
        "button",
        {
          "aria-pressed": `${view.pinned === variable}`,
          title: `${type.name} ${name}: show it across the threads`,
          onclick: () => view.pin(variable),
        },
        name,
      ),
      element(
        "span",
        { title: text },
        element("output", {}, text || muted(blank)),
        isChanged &&
          was !== null &&
          !Array.isArray(was) &&
          muted(` was ${decoder.text(type, was)}`),
        isHidden && muted(" hidden"),
      ),
      muted(type.name),
    );
    if (!isOpen) return [row];
    const table = element("table", { class: "wb-parts", "aria-label": name });
    for (const [label, cells] of this.lines(type, value, "")) {
      const isLast = table.rows.length === SHOWN_ROWS;
      const texts = isLast ? [] : cells.map((cell) => element("td", {}, cell));
      table.append(element("tr", {}, element("th", {}, isLast ? "…" : label), ...texts));
      if (isLast) break;
    }
    return [row, element("div", { class: "wb-scroll" }, table)];
  }

  // A label and some numbers for each line of an opened value.
  *lines(type, value, label) {
    const { decoder } = this.replay;
    const inner = decoder.types[type.element];
    const texts = (numbers) => numbers.map((number) => decoder.text(inner, number));
    if (!Array.isArray(value)) {
      yield [label, [value === null ? UNSET : decoder.text(type, value)]];
    } else if (type.kind === "simd_matrix") {
      for (const [row, numbers] of value.entries()) yield [`${label}[${row}]`, texts(numbers)];
    } else if (type.length && !Array.isArray(value[0])) {
      for (let i = 0; i < value.length; i += ROW_LENGTH) {
        const from = value.length > ROW_LENGTH ? `[${i}…]` : "";
        yield [label + from, texts(value.slice(i, i + ROW_LENGTH))];
      }
    } else {
      for (const [i, child] of [...decoder.children(type)].entries()) {
        yield* this.lines(child.type, value[i], label + child.label);
      }
    }
  }
}
