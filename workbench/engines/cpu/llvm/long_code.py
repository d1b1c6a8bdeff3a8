"""Keeps the time to compile long code in step with its length.

The time of LLVM's vectorisers, scheduler and register allocator grows with the square of a loop's
length or a block's. So long ones are cut by a jump that no pass removes and no vectoriser crosses,
and the longer the code, the less is asked of the optimiser.
"""

from workbench.core.flow import innermost_loops
from workbench.engines.cpu.llvm.ir import Function, Instruction, Module

# Lengths are in instructions, of which a load or a store counts as several.
ACCESS = 3
MAX_COPIED = 600  # Of a loop that may be unrolled, or vectorised at two widths.
MAX_WHOLE = 2500  # Of a loop or a block that is not cut.
PIECE = 200
MAX_COPIED_LOOPS = 40
MAX_VECTOR_LOOPS = 300
MAX_FUNCTION = 15_000  # For the better register allocator.
MAX_UNOPTIMISED = 25_000  # Of a function, for the passes that compare all its accesses.


def simplification(module: Module) -> list[str]:
    """LLVM's options for simplifying unoptimised code."""
    if all(len(function) <= MAX_UNOPTIMISED for function in module.functions.values()):
        return []
    return ["-mllvm", "-opt-disable=dse,gvn,indvars,licm,loop-idiom,simple-loop-unswitch"]


def tame(module: Module) -> list[str]:
    """Cut what is long in simplified code. Returns LLVM's options for the rest of its build."""
    options = set()
    for function in module.functions.values():
        lengths = {label: sum(map(_length, block)) for label, block in function.blocks.items()}
        bodies = innermost_loops(function.successors()).values()
        loops = [(body, sum(map(lengths.__getitem__, body))) for body in bodies]
        long = {label for label, length in lengths.items() if length > MAX_WHOLE}
        if long or sum(lengths.values()) > MAX_FUNCTION:
            options.add("-optimize-regalloc=false")
        if len(loops) > MAX_COPIED_LOOPS or any(length > MAX_COPIED for _, length in loops):
            options |= {"-force-vector-interleave=1", "-enable-epilogue-vectorization=false"}
            options |= {"-opt-disable=loop-unroll", "-grow-region-complexity-budget=500"}
        if len(loops) > MAX_VECTOR_LOOPS:
            options.add("-opt-disable=loop-vectorize")
        long.update(label for loop, length in loops if length > MAX_WHOLE for label in loop)
        if long:
            _cut(function, long)
            options.add("-instcombine-code-sinking=false")  # It would gather the pieces again.
    return [word for option in sorted(options) for word in ("-mllvm", option)]


def _length(each: Instruction) -> int:
    return ACCESS if each.op in ("load", "store") else 1


def _cut(function: Function, long: set[str]) -> None:
    pieces: dict[str, list[Instruction]] = {}
    last_piece, length = {}, 0
    for label, block in function.blocks.items():
        piece = pieces[label] = []
        leading = max((n for n, x in enumerate(block) if x.op in ("phi", "alloca")), default=-1)
        for number, each in enumerate(block):
            length += _length(each) if label in long else 0
            if length > PIECE and number > leading:
                last_piece[label] = following = f"%wb.piece{len(pieces)}"
                piece.append(Instruction("", f'callbr void asm "", ""() to label {following} []'))
                piece, length = pieces.setdefault(following, []), 0
            piece.append(each)
    function.blocks = pieces
    function.rewrite(lambda each: [each.renamed(last_piece) if each.op == "phi" else each])
