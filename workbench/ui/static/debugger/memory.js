// What a step read and wrote, and the threadgroup arrays as it leaves them.
import { element, link, muted } from "./elements.js";
import { HeatMap, columnsFor, key, rangeOf, scale } from "./heat.js";
import { Region, listed } from "./values.js";

const SHOWN_ACCESSES = 64;

function byWhom(replay, step) {
  return `thread ${replay.threadName(step.thread)}, line ${step.mark.line}`;
}

export class AccessesPanel {
  constructor(replay, view) {
    Object.assign(this, { replay, view });
    this.node = element("div", { class: "wb-accesses", role: "group", "aria-label": "Accesses" });
  }

  draw() {
    const isPadding = (access) => access.unset && this.replay.described(access).next().done;
    const all = this.replay.accesses(this.view.step).filter((access) => !isPadding(access));
    const rows = all.slice(0, SHOWN_ACCESSES).map((access) => this.row(access));
    if (all.length > rows.length) rows.push(muted(`And ${all.length - rows.length} more.`));
    if (this.view.step.waits) rows.push(muted("It waits at a barrier."));
    this.node.replaceChildren(
      ...(rows.length ? rows : [muted("This step touches no buffer or threadgroup memory.")]),
    );
  }

  row(access) {
    const { replay, view } = this;
    const parts = [...replay.described(access)];
    const text = listed(
      parts.map((part) => (access.unset ? part[0] : part.join(" = "))),
      4,
    );
    const jump = (step) => link(byWhom(replay, step), () => view.go(step), "Go to that write");
    const [{ writer }, missed, more] = [access, replay.missed(access), []];
    if (writer) {
      const step = replay.steps(writer.thread)[writer.index];
      more.push(
        " written by ",
        step
          ? jump(step)
          : `thread ${replay.threadName(writer.thread)}, in a step that was not kept`,
      );
    }
    if (access.unset) more.push(" is not set");
    if (missed) more.push(". The write of ", jump(missed), " had not happened yet");
    const isWrong = access.bad || access.unset || missed;
    const verb = isWrong ? "⚠ " : "";
    return element(
      "div",
      { class: isWrong ? "wb-wrong" : undefined },
      muted(verb, !access.bad && (access.writes ? "wrote " : "read ")),
      element("code", {}, text),
      muted(...more),
    );
  }
}

export class ArrayPanel {
  constructor(replay, view, item) {
    Object.assign(this, { replay, view, item, object: replay.objects[item] });
    const { decoder, types } = replay;
    const type = types[this.object.type];
    this.leaves = [...decoder.leaves(type)];
    const isGrid = types[type.element].kind === "array";
    const columns = columnsFor(this.leaves.length, isGrid ? this.leaves.length / type.length : 0);
    const choose = (index) => view.go(this.writer(index));
    this.map = new HeatMap(this.leaves.length, columns, (index) => this.describe(index), choose);
    this.range = rangeOf(this.everyValue());
    this.state = muted();
    const keys = key("read", "read"),
      legend = [scale(this.range), keys, key("written", "written"), key("empty", "not set")];
    const head = [
      element("b", {}, this.object.name),
      muted(`threadgroup ${type.name}`),
      this.state,
    ];
    this.node = element(
      "div",
      { role: "group", "aria-label": `Threadgroup ${this.object.name}` },
      element(
        "div",
        { class: "wb-title" },
        ...head,
        element("span", { class: "wb-legend" }, ...legend),
      ),
      this.map.node,
    );
  }

  // So that a shade means the same at every step.
  *everyValue() {
    const { replay } = this;
    const region = new Region(this.object.size);
    const byOffset = new Map(this.leaves.map((leaf) => [leaf.offset, leaf]));
    for (const event of replay.writes(this.item)) {
      const [start, bytes] = [replay.events.offset[event], replay.bytes(event)];
      region.put(start, bytes);
      for (let at = start; at < start + bytes.length; at++) {
        if (byOffset.has(at)) yield replay.decoder.member(byOffset.get(at), region);
      }
    }
  }

  draw() {
    const { replay, view } = this;
    this.picture = replay.picture(this.item, view.step.moment);
    this.isPartial = view.step.moment >= replay.horizon;
    const region = new Region(this.object.size).put(0, this.picture.data);
    region.known.set(this.picture.known);
    const [read, written] = [new Set(), new Set()];
    for (const access of replay.accesses(view.step)) {
      if (access.item !== this.item || access.bad) continue;
      const { offset, size, bytes, writes, unset } = access;
      for (let at = offset; at < offset + size; at++) (writes ? written : read).add(at);
      // What this thread really saw comes before the picture.
      if (this.isPartial || writes || replay.missed(access)) {
        region.put(offset, bytes).known.fill(unset ? 0 : 1, offset, offset + size);
      }
    }
    this.values = this.leaves.map((leaf) => replay.decoder.member(leaf, region));
    this.map.draw(this.values, this.range, (i) => [
      read.has(this.leaves[i].offset) && "read",
      written.has(this.leaves[i].offset) && "written",
      this.isPartial && this.values[i] === null && "cut",
    ]);
    this.state.textContent = this.isPartial ? "other threads were not kept this far" : "";
  }

  writer(index) {
    const event = this.picture.writers[this.leaves[index].offset];
    return event < 0 || this.values[index] === null ? undefined : this.replay.stepOf(event);
  }

  describe(index) {
    const [{ label, type }, step] = [this.leaves[index], this.writer(index)];
    const name = this.object.name + label;
    if (this.values[index] === null)
      return `${name} ${this.isPartial ? "was not kept" : "is not set"}`;
    const text = `${name} = ${this.replay.decoder.text(type, this.values[index])}`;
    return step ? `${text}, written by ${byWhom(this.replay, step)}` : text;
  }
}
