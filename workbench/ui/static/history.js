// The plot of memory over time. It is drawn here, so that it needs nothing of a busy kernel.

const MOST = { samples: 2000, cells: 200, launches: 500 };
const RANGES = { "1 min": 60, "10 min": 600, All: Infinity };
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const [LEFT, TOP, FLOOR, HEIGHT] = [58, 48, 168, 188];

// The rows that the kernel has sent, in order of time. Updates may overlap.
export class History {
  samples = []; // [time, ...[where, active, cache]]
  cells = []; // [start, duration or null, number, label]
  launches = []; // [start, label]
  #ahead = -Infinity; // The kernel's clock, less this page's.

  add(text) {
    if (!text) return;
    const update = JSON.parse(text);
    this.#ahead = Math.max(this.#ahead, update.now - Date.now() / 1000);
    for (const [kind, most] of Object.entries(MOST)) {
      const rows = new Map(this[kind].map((row) => [row[0], row]));
      for (const row of update[kind]) if (row[1] !== null || !rows.has(row[0])) rows.set(row[0], row);
      this[kind] = [...rows.values()].sort((a, b) => a[0] - b[0]).slice(-most);
    }
  }

  get now() {
    return Date.now() / 1000 + this.#ahead;
  }

  clock(time) {
    return new Date((time - this.#ahead) * 1000).toLocaleTimeString([], { hourCycle: "h23" });
  }
}

function element(name, attributes, ...children) {
  const made = ["div", "span", "button"].includes(name)
    ? document.createElement(name)
    : document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

const label = (text, x, y, anchor) => element("text", { x, y, "text-anchor": anchor }, text);

function bytes(count) {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(count || 1) / 10));
  const value = count / 1024 ** power;
  return `${value < 100 ? Number(value.toPrecision(3)) : Math.round(value)} ${UNITS[power]}`;
}

// For each pool, its [time, active, cache] from the last one before `start`.
function readings(history, start) {
  const pools = new Map();
  for (const [time, ...each] of history.samples) {
    for (const [where, active, cache] of each) {
      if (time < start || !pools.has(where)) pools.set(where, []);
      pools.get(where).push([time, active, cache]);
    }
  }
  return pools;
}

function picture(history, pools, start, width) {
  const end = history.now;
  const highest = Math.max(4096, ...[...pools.values()].flat().map(([, a, c]) => Math.max(a, c)));
  const step = 2 ** Math.ceil(Math.log2(highest / 4));
  const lines = Math.ceil(highest / step);
  const x = (time) => LEFT + (width - LEFT - 2) * Math.max(0, (time - start) / (end - start));
  const y = (count) => FLOOR - ((FLOOR - TOP) * count) / (lines * step);
  const parts = [label("cells", LEFT - 6, 13, "end"), label("launches", LEFT - 6, 32, "end")];

  for (let line = 0; line <= lines; line++) {
    parts.push(element("path", { class: "wb-grid", d: `M${LEFT} ${y(line * step)}H${x(end)}` }));
    parts.push(label(bytes(line * step), LEFT - 6, y(line * step) + 4, "end"));
  }
  ["start", "middle", "end"].forEach((anchor, index) => {
    const time = start + ((end - start) * index) / 2;
    parts.push(label(history.clock(time), x(time), FLOOR + 15, anchor));
  });
  for (const [where, rows] of pools) {
    const steps = (column) => rows.map((row) => `H${x(row[0])}V${y(row[column])}`).join("");
    const path = (column) => `M${x(rows[0][0])} ${FLOOR}${steps(column)}H${x(end)}`;
    const active = element("path", { class: "wb-level", d: `${path(1)}V${FLOOR}` });
    const cache = element("path", { class: "wb-cached", d: path(2) });
    parts.push(element("g", { class: where === "host" ? "" : "wb-card-pool" }, active, cache));
  }
  const mark = (kind, left, top, length, title) =>
    element("rect", { class: kind, x: left, y: top, width: length, height: 14 }, element("title", {}, title));
  for (const [time, duration, number, title] of history.cells) {
    const last = duration === null ? end : time + duration;
    if (last < start) continue;
    const length = Math.max(2, x(last) - x(time) - 1);
    parts.push(mark("wb-run", x(time), 2, length, title));
    if (number && length > 8 * `${number}`.length + 4) parts.push(label(number, x(time) + 3, 13, "start"));
  }
  for (const [time, title] of history.launches) {
    if (time >= start) parts.push(mark("wb-launch", x(time), 21, 1.5, title));
  }
  const svg = element("svg", { height: HEIGHT, role: "img", "aria-label": "Memory over time" }, ...parts);
  const reading = element("text", { x: LEFT + 6, y: TOP + 12 });
  svg.append(reading);
  svg.onpointerleave = () => reading.replaceChildren();
  svg.onpointermove = ({ clientX }) => {
    const at = clientX - svg.getBoundingClientRect().left;
    const rows = [...pools.values()].map((own) => own.findLast(([time]) => x(time) <= at));
    const texts = rows.filter(Boolean).map(([, a, c]) => `${bytes(a)} active, ${bytes(c)} cache`);
    reading.textContent = texts.join("; ");
  };
  return svg;
}

// Fills `place`, and returns the function that draws it again.
export function plotHistory(place, history) {
  let range = "All";
  const [legend, plot] = [element("div", { class: "wb-row wb-muted" }), element("div", {})];
  const choices = Object.keys(RANGES).map((name) => {
    const button = element("button", { type: "button", "aria-pressed": name === range }, name);
    button.onclick = () => {
      range = name;
      for (const other of choices) other.setAttribute("aria-pressed", other === button);
      draw();
    };
    return button;
  });
  place.append(plot, legend, element("div", { class: "wb-row" }, ...choices));

  function draw() {
    if (!place.clientWidth || !history.samples.length) return;
    const start = Math.max(history.now - RANGES[range], Math.min(history.samples[0][0], history.now - 5));
    const pools = readings(history, start);
    plot.replaceChildren(picture(history, pools, start, place.clientWidth));
    const keys = [...pools.keys()].flatMap((where) => {
      const kind = where === "host" ? "wb-key" : "wb-key wb-card-pool";
      const name = pools.size > 1 ? `${where} ` : "";
      return [
        element("span", { class: kind }, `${name}active`),
        element("span", { class: `${kind} wb-cached` }, `${name}cache`),
      ];
    });
    legend.replaceChildren(...keys);
  }
  return draw;
}
