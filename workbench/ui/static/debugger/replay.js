// Works out from a recording's events what any thread saw at any step, as tools/debug/replay.py
// does for one. engines/listeners.py says what an event's fields mean.
import { samePlace } from "./moves.js";
import { Decoder, Region, listed } from "./values.js";

const [STEP, MARK, BARRIER, DECLARE, ASSIGN, REFRESH, FORGET, READ, WRITE, STRAY] =
  Array(10).keys();
const SHOWN_PARTS = 6;
const COLUMNS = {
  offset: Float64Array,
  number: Uint32Array,
  size: Uint32Array,
  other: Uint32Array,
  moment: Uint32Array,
  object: Uint16Array,
  kind: Uint8Array,
  depth: Uint8Array,
};

// The first number from `low` that passes a test which all later ones pass too.
export function firstWhere(low, high, test) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export async function unpack(outline, packed) {
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Replay(outline, await new Response(stream).arrayBuffer());
}

class Replay {
  constructor(outline, buffer) {
    Object.assign(this, outline);
    const count = this.starts.at(-1);
    let used = 0;
    this.events = {};
    for (const [name, Column] of Object.entries(COLUMNS)) {
      used += (this.events[name] = new Column(buffer, used, count)).byteLength;
    }
    this.data = new Uint8Array(buffer, used);
    let end = 0;
    this.ends = this.events.size.map((size) => (end += size));
    this.decoder = new Decoder(this.types, this.objects);
    this.threads = this.cut.length;
    this.horizon = Math.min(...this.cut.map((cut, n) => (cut ? this.lastMoment(n) + 1 : Infinity)));
    this.knownSteps = new Map();
    this.knownWrites = new Map();
  }

  bytes(event) {
    return this.data.subarray(this.ends[event] - this.events.size[event], this.ends[event]);
  }

  lastMoment(thread) {
    const [start, end] = this.starts.slice(thread, thread + 2);
    return start < end ? this.events.moment[end - 1] : 0;
  }

  // Each has its events, its last mark, its first and last moments, and the step that called it.
  steps(thread) {
    if (this.knownSteps.has(thread)) return this.knownSteps.get(thread);
    const { kind, depth, number, moment } = this.events;
    const [steps, calls] = [[], []];
    for (let i = this.starts[thread]; i < this.starts[thread + 1]; i++) {
      if (kind[i] === STEP) {
        const caller = calls[depth[i] - 1];
        const place = { thread, index: steps.length, depth: depth[i], caller };
        steps.push((calls[depth[i]] = { ...place, start: i, from: moment[i], rounds: [] }));
      }
      const step = steps.at(-1);
      if (!step) continue;
      step.end = i + 1;
      step.waits ||= kind[i] === BARRIER;
      step.acts ||= kind[i] === ASSIGN || kind[i] >= WRITE || steps.at(-2)?.depth > step.depth;
      if (kind[i] > MARK) continue;
      step.mark = this.marks[number[i]];
      step.moment = moment[i];
      if (step.mark.loops.at(-1) === number[i]) step.rounds.push(number[i]);
    }
    this.knownSteps.set(thread, steps);
    return steps;
  }

  stepOf(event) {
    const steps = this.steps(firstWhere(0, this.threads, (n) => this.starts[n + 1] > event));
    return steps[firstWhere(0, steps.length, (n) => steps[n].end > event)];
  }

  // The step that a thread is in at a moment, or else its last before that.
  stepAt(thread, moment) {
    const steps = this.steps(thread);
    return steps[Math.max(0, firstWhere(0, steps.length, (n) => steps[n].from > moment) - 1)];
  }

  // Where a thread's events up to a moment end, and whether it is "active", "inactive" or "cut".
  standing(thread, moment) {
    const [start, stop] = this.starts.slice(thread, thread + 2);
    const end = firstWhere(start, stop, (i) => this.events.moment[i] > moment);
    if (end > start && this.events.moment[end - 1] === moment) return { end, state: "active" };
    return { end, state: end === stop && this.cut[thread] ? "cut" : "inactive" };
  }

  // The numbers of the variables in scope, in the order of the text.
  inScope(step) {
    const found = [];
    for (let n = step.mark.variable; n; n = this.variables[n].previous) found.unshift(n);
    return found;
  }

  typeOf(variable) {
    return this.types[this.variables[variable].type];
  }

  // A thread's variable before the event `end`. It is `shared` if it lies in threadgroup memory.
  held(thread, variable, callDepth, end, moment) {
    const { kind, depth, object, number, offset, other } = this.events;
    const isIts = (i) => number[i] === variable && depth[i] === callDepth;
    const region = new Region(this.typeOf(variable).size);
    let i = end - 1;
    while (i >= this.starts[thread] && !(kind[i] === DECLARE && isIts(i))) i--;
    if (i < this.starts[thread]) return region;
    if (this.objects[object[i]].space === "threadgroup") {
      return Object.assign(this.picture(object[i], moment).from(offset[i]), { shared: true });
    }
    for (; i < end; i++) {
      if (!isIts(i)) continue;
      if (kind[i] === ASSIGN || kind[i] === REFRESH) region.put(offset[i], this.bytes(i));
      if (kind[i] === FORGET) region.known.fill(0, offset[i], offset[i] + other[i]);
    }
    return region;
  }

  // The same variable in each lane of a step's SIMD group.
  lanes(step, variable, depth) {
    const first = step.thread & ~31;
    return Array.from({ length: Math.min(32, this.threads - first) }, (_, lane) => {
      const { end, state } = this.standing(first + lane, step.moment);
      if (state === "cut") return new Region(0);
      return this.held(first + lane, variable, depth, end, step.moment);
    });
  }

  // The group's writes to an object, in the order in which they happened.
  writes(item) {
    if (!this.knownWrites.has(item)) {
      const { kind, object, other } = this.events;
      const found = [];
      kind.forEach((each, i) => each === WRITE && object[i] === item && found.push(i));
      this.knownWrites.set(
        item,
        found.sort((a, b) => other[a] - other[b]),
      );
    }
    return this.knownWrites.get(item);
  }

  // Threadgroup memory after a moment. `writers` has the event that wrote each byte, or -1.
  picture(item, now) {
    const cache = (this.objects[item].pictures ??= new Map());
    if (cache.has(now)) return cache.get(now);
    const { offset, size, moment } = this.events;
    const region = new Region(this.objects[item].size);
    region.writers = new Int32Array(region.data.length).fill(-1);
    for (const i of now < this.horizon ? this.writes(item) : []) {
      if (moment[i] > now) continue;
      region.put(offset[i], this.bytes(i)).writers.fill(i, offset[i], offset[i] + size[i]);
    }
    if (cache.size > 4) cache.clear();
    return cache.set(now, region).get(now);
  }

  // The first event of a step; or, back from a call, of that call.
  startOf(step) {
    const steps = this.steps(step.thread);
    let first = step.index;
    while (first && steps[first - 1].depth > step.depth) first--;
    return steps[first].start;
  }

  // By variable, the bytes that a step assigned.
  assigned(step, callDepth = step.depth, first = step) {
    const { kind, depth, number, offset } = this.events;
    const found = new Map();
    for (let i = this.startOf(first); i < step.end; i++) {
      if (kind[i] !== ASSIGN || depth[i] !== callDepth) continue;
      if (!found.has(number[i])) found.set(number[i], new Region(this.typeOf(number[i]).size));
      found.get(number[i]).put(offset[i], this.bytes(i));
    }
    return found;
  }

  // A step's reads and writes of buffers and threadgroup memory.
  accesses(step) {
    const { kind, depth, object, number, offset, size, other, moment } = this.events;
    const found = [];
    for (let i = step.start; i < step.end; i++) {
      if (kind[i] < READ) continue;
      const writes = kind[i] === WRITE || (kind[i] === STRAY && number[i] === 1);
      const access = { item: object[i], offset: offset[i], size: size[i], bytes: this.bytes(i) };
      Object.assign(access, { writes, bad: kind[i] === STRAY, moment: moment[i] });
      if (kind[i] === READ) {
        access.unset = depth[i] === 1;
        if (number[i]) access.writer = { thread: number[i] - 1, index: other[i] };
      }
      found.push(access);
    }
    return found;
  }

  // The step of a write that a picture has before this read, but that had not happened yet.
  missed(access) {
    if (access.writes || access.bad || this.objects[access.item].space !== "threadgroup")
      return null;
    const event = this.picture(access.item, access.moment - 1).writers[access.offset];
    if (event < 0) return null;
    const due = this.stepOf(event);
    const seen = access.writer && this.steps(access.writer.thread)[access.writer.index];
    return access.unset || (seen && seen.moment < due.from) ? due : null;
  }

  // An access, as names and texts.
  *described({ item, offset, size, bytes, bad, writes }) {
    const { name, type, origin, itemsize } = this.objects[item];
    if (bad) {
      const [x, y, z] = new Int32Array(bytes.slice().buffer);
      const index = Math.floor((offset - origin) / (itemsize || 1));
      const within = size ? ` at (${x}, ${y}${z ? `, ${z}` : ""})` : `[${index}]`;
      const place = name && ` of ${name}${within}`;
      yield [`bad ${writes ? "write" : "read"}${place}`];
    } else {
      const region = new Region(size, offset).put(offset, bytes);
      yield* this.decoder.parts(name, this.types[type], region, origin);
    }
  }

  // What a step assigned and wrote, as text.
  effects(step) {
    return (step.effects ??= listed(this.changes(step), SHOWN_PARTS));
  }

  // Such a step only counts and tests, so the line also shows what its last round did.
  endsLoopOfOneLine(step) {
    const steps = this.steps(step.thread);
    const [before, after] = [steps[step.index - 1], steps[step.index + 1]];
    if (after && (samePlace(after, step) || after.depth > step.depth)) return false;
    const writes = this.events.kind.subarray(step.start, step.end).includes(WRITE);
    return before && samePlace(before, step) && !writes;
  }

  *changes(step) {
    const steps = this.steps(step.thread);
    const run = this.endsLoopOfOneLine(step) ? [steps[step.index - 1], step] : [step];
    const parts = [...this.assigned(step, step.depth, run[0])].map(([variable, region]) =>
      this.decoder.parts(this.variables[variable].name, this.typeOf(variable), region),
    );
    for (const access of run.flatMap((each) => this.accesses(each))) {
      if (access.writes || access.bad) parts.push(this.described(access));
    }
    for (const some of parts) for (const part of some) yield part.join(" = ");
  }

  // As the kernel knows it: along as many axes as the grid has.
  threadName(thread) {
    const [width, height] = this.size;
    const within = [
      thread % width,
      Math.floor(thread / width) % height,
      Math.floor(thread / width / height),
    ];
    const position = within.map((n, axis) => n + this.corner[axis]).slice(0, this.axes);
    return this.axes > 1 ? `(${position.join(", ")})` : `${position[0]}`;
  }
}
