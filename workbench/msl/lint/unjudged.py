"""The parts of Metal that there are no rules for, and that a verdict passes over."""

import re

from workbench.msl.lowering import refusals
from workbench.msl.lowering.entries import is_kernel
from workbench.msl.lowering.syntax import Declaration, Syntax

_FEATURES = re.compile(
    r"(?P<ray_tracing>raytracing|intersector|intersection_(query|params|result|type)|ray_data"
    r"|\w*acceleration_structure)"
    r"|(?P<tensor_ops>mpp|tensor_ops|(cooperative_)?tensor|d?extents|tensor_(inline|handle)"
    r"|(matmul|convolution)2d(_descriptor)?|execution_simdgroups?)"
    r"|(?P<packed_numbers>packed_numeric_type|u?int[24]b_format|metal_fp[48]_\w+_format)"
    r"|(?P<frameworks>SwiftUI|coreimage|realitykit|(surface|geometry)_parameters|SCN[A-Z]\w+)"
    r"|(?P<function_tables>(visible|intersection)_function_table)"
    r"|(?P<indirect_command_buffers>command_buffer|(render|compute)_(command|pipeline_state))"
    r"|(?P<imageblocks>imageblock(_slice)?|threadgroup_imageblock)"
    r"|(?P<pixel_types>s?(r|rg|rgba)(8|16)[su]norm|rgb10a2|rg11b10f|rgb9e5)"
    r"|(?P<sparse_textures>sparse_(block_)?(color|sample|read|gather)(_compare)?)"
    r"|(?P<vector_extensions>(__)?ext_vector_type(__)?)"
    r"|(?P<graphics>object_data|mesh_grid_properties|topology|interpolant|patch_control_point"
    r"|vertex_value|MTL\w+(FactorsHalf|Arguments))"
)


def is_stage(syntax: Syntax, found: Declaration) -> bool:
    """Whether it is a function of the graphics pipeline, or of ray tracing's."""
    head = {attribute.name for attribute in syntax.attributes_in(found.start, found.name)}
    said = {"vertex", "fragment"}.intersection(syntax.words[found.head : found.name])
    return found.parameters >= 0 and bool(said or head & {*refusals.STAGES, "intersection"})


def is_entry(syntax: Syntax, found: Declaration) -> bool:
    """Whether it defines a function that the host may ask for."""
    head = {attribute.name for attribute in syntax.attributes_in(found.start, found.name)}
    is_linked = bool(head & {"visible", "stitchable"}) or "coreimage" in found.namespace
    return found.body >= 0 and (is_linked or is_kernel(syntax, found) or is_stage(syntax, found))


def declarations(syntax: Syntax) -> dict[Declaration, str]:
    """Those that have such a feature, or name one that has; each with the feature."""
    words, outer = syntax.words, [found for found in syntax.declarations if not found.owner]
    own = {words[found.name] for found in outer if words[found.head] != "using"}
    own |= {name for found in outer for name in found.namespace} - {"coreimage"}
    features = {word: match for word in set(words) - own if (match := _FEATURES.fullmatch(word))}
    lost = {word: str(match.lastgroup).replace("_", " ") for word, match in features.items()}
    members = {found.name for found in syntax.declarations if found.owner}
    passed, kept = {}, set[str]()
    for found in outer:
        used = (
            lost[words[index]]
            for index in range(found.start, found.end)
            if words[index] in lost and index not in members
            if words[index - 1] not in (".", "->") or words[index].startswith("sparse_")
            if syntax.scopes.declaration(index) < found.start
        )
        feature = "graphics" if is_stage(syntax, found) else next(used, "") if lost else ""
        if feature := "frameworks" if "coreimage" in found.namespace else feature:
            passed[found] = feature
            is_overload = words[found.name] in kept and not found.is_class
            if not is_overload and words[found.head + 1] != "namespace":
                lost[words[found.name]] = feature
        else:
            kept.add(words[found.name])
    return passed
