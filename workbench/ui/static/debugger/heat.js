// A grid of numbers, shaded by their size. Its cells stay, and only those that change are redrawn.
import { element } from "./elements.js";

const LABELLED_COLUMNS = 16;

// In about five characters.
function brief(value) {
  if (typeof value === "string") return "";
  const number = Number(value);
  if (!Number.isFinite(number)) return Number.isNaN(number) ? "nan" : number < 0 ? "-inf" : "inf";
  const size = Math.abs(number);
  if (size >= 1e5 || (size && size < 0.01)) return number.toExponential(0).replace("+", "");
  return `${Number(size >= 100 ? number.toFixed(0) : number.toPrecision(size < 1 ? 2 : 3))}`;
}

// `inner` is the length of a row, if the numbers come in rows.
export function columnsFor(count, inner = 0) {
  const usual = count <= 128 ? 16 : count <= 1024 ? 32 : count <= 4096 ? 64 : 128;
  return inner > 1 && inner <= 136 && count / inner <= Math.max(64, inner) ? inner : usual;
}

// The least and the greatest of those that are finite.
export function rangeOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    const number = value === null ? NaN : Number(value);
    if (Number.isFinite(number)) [low, high] = [Math.min(low, number), Math.max(high, number)];
  }
  return [low, high];
}

export function scale([low, high]) {
  if (low > high) return "";
  if (low === high) return key("even", brief(low));
  const bar = element("i", { class: "wb-ramp" });
  return element("span", { class: "wb-scale" }, brief(low), bar, brief(high));
}

export function key(state, text) {
  return element("span", { class: "wb-key" }, element("i", { class: `wb-cell wb-${state}` }), text);
}

export class HeatMap {
  // `describe` and `choose` take a cell's number.
  constructor(count, columns, describe, choose) {
    this.labelled = columns <= LABELLED_COLUMNS;
    this.cells = Array.from({ length: count }, () => element("i"));
    this.drawn = [];
    this.node = element("div", { class: `wb-heat ${this.labelled ? "wb-labelled" : ""}` });
    this.node.style.setProperty("--wb-columns", columns);
    const isDense = columns > 48 || count > 16 * columns;
    this.node.style.setProperty("--wb-row", `${this.labelled ? 19 : isDense ? 7 : 13}px`);
    for (const cell of this.cells) this.node.append(cell);
    const on = (name, act) =>
      this.node.addEventListener(name, ({ target }) => {
        if (target !== this.node) act(this.cells.indexOf(target), target);
      });
    on("pointerover", (index, cell) => (cell.title = describe(index)));
    on("click", choose);
  }

  // `states` gives the words for a cell's look, such as "inactive" or "read".
  draw(values, [low, high], states) {
    this.cells.forEach((cell, i) => {
      const value = values[i];
      const number = value === null || typeof value === "string" ? low : Number(value);
      const isOdd = typeof value === "number" && !Number.isFinite(value);
      const share = high > low && !isOdd ? (number - low) / (high - low) : 0.3;
      const words = ["cell", value === null ? "empty" : isOdd && "odd", ...states(i)];
      const look = words
        .filter(Boolean)
        .map((word) => `wb-${word}`)
        .join(" ");
      const summary = `${look} ${share} ${value}`;
      if (this.drawn[i] === summary) return;
      this.drawn[i] = summary;
      cell.className = look;
      cell.style.setProperty(
        "--wb-heat",
        `${Math.round(10 + 60 * Math.min(1, Math.max(0, share)))}%`,
      );
      cell.textContent = value === null ? "" : this.labelled ? brief(value) : isOdd ? "!" : "";
    });
  }
}
