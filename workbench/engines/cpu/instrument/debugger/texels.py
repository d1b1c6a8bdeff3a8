"""Shows a recording's textures as their texels, without the way in which they are made here."""

import re
from dataclasses import replace

import mlx.core as mx
import numpy as np

from workbench.core.dtypes import METAL_NAMES
from workbench.core.launch import Launch
from workbench.core.textures import SamplerState, TextureLayout, TextureSizes
from workbench.engines.listeners import Field, Kind, Recording, Type, TypeKind

_ACCESS = re.compile(r"(texture\w+<\w+).*")


def with_texels(recording: Recording, launch: Launch) -> Recording:
    """A texture variable has only `texels`, which points to them, and a sampler has nothing."""
    hidden = {a.name for a in launch.arguments if isinstance(a, SamplerState | TextureSizes)}
    if not hidden:
        return recording
    types, variables = list(recording.outline.types), list(recording.outline.variables)
    for number, type in enumerate(recording.outline.types):
        members = [field.name for field in type.fields]
        if members == ["__texels"]:
            start = types[type.fields[0].type].fields[0]
            name = _ACCESS.sub(r"\1>", type.name)
            types[number] = type._replace(name=name, fields=(Field("texels", start.type, 0),))
        elif "__given" in members:
            types[number] = type._replace(fields=())
    for number, variable in enumerate(variables):
        if variable.name in launch.textures and types[variable.type].name.startswith("texture"):
            texel = _add_texel(types, launch.textures[variable.name])
            types.append(types[variable.type]._replace(element=texel))
            variables[number] = variable._replace(type=len(types) - 1)
    objects = [n for n, item in enumerate(recording.objects) if item.given and item.name in hidden]
    events = recording.events
    kept = (events["kind"] != Kind.READ) | ~np.isin(events["object"], objects)
    return replace(
        recording,
        outline=recording.outline._replace(types=types, variables=variables),
        events=events[kept],
        moments=recording.moments[kept],
        data=np.frombuffer(recording.data, np.uint8)[np.repeat(kept, events["size"])].tobytes(),
        starts=np.concatenate([[0], np.cumsum(kept)])[recording.starts],
    )


def _add_texel(types: list[Type], layout: TextureLayout) -> int:
    name, size, channels = METAL_NAMES[layout.dtype], layout.dtype.size, layout.channels
    kind: TypeKind = "uint" if mx.issubdtype(layout.dtype, mx.unsignedinteger) else "int"
    types.append(Type(name, "float" if mx.issubdtype(layout.dtype, mx.floating) else kind, size))
    if channels > 1:
        types.append(Type(f"{name}{channels}", "vector", size * channels, len(types) - 1, channels))
    return len(types) - 1
