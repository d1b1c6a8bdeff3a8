// Where each control leads from a step. `way` is 1 or -1. With nowhere to go, they give undefined.

function seek(steps, from, way, test) {
  for (let i = from.index + way; steps[i]; i += way) if (test(steps[i])) return steps[i];
}

export function samePlace(a, b) {
  return a.depth === b.depth && a.mark.line === b.mark.line && a.mark.file === b.mark.file;
}

// The same line in the loop's next round. If that round passes it by, the round's nearest step.
function inNextRound(steps, from, way, depth, loop) {
  let nearest;
  for (let i = from.index + way; steps[i]; i += way) {
    const [step, later] = [steps[i], steps[way > 0 ? i : i + 1]];
    if (step.depth < depth || (step.depth === depth && !step.mark.loops.includes(loop))) break;
    if (later.depth === depth && later.rounds.includes(loop)) {
      if (nearest) break;
      nearest = step;
    }
    if (nearest && samePlace(step, from)) return step;
  }
  return nearest;
}

export const MOVES = {
  over: (steps, from, way) => seek(steps, from, way, (step) => step.depth <= from.depth),
  into: (steps, from, way) => steps[from.index + way],
  out: (steps, from, way) => seek(steps, from, way, (step) => step.depth < from.depth),
  barrier: (steps, from, way) => seek(steps, from, way, (step) => step.waits),
  end: (steps, from, way) => steps.at(way > 0 ? -1 : 0),
  iteration(steps, from, way) {
    for (let call = from; call; call = call.caller) {
      for (const loop of call.mark.loops.toReversed()) {
        const found = inNextRound(steps, from, way, call.depth, loop);
        if (found) return found;
      }
    }
    return seek(steps, from, way, (step) => step.rounds.length);
  },
};

// After a line's last run comes its first.
export function nextRun(steps, from, way, file, line) {
  const isThere = ({ mark }) => mark.file === file && mark.line <= line && line <= mark.last_line;
  const end = { index: way > 0 ? -1 : steps.length };
  return seek(steps, from, way, isThere) ?? seek(steps, end, way, isThere);
}
