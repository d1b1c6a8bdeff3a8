"""Compiles whole files with Apple's compiler, and reads what it tells of their kernels."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import mlx.core as mx

from workbench.core import events
from workbench.core.dtypes import name_of, to_bytes
from workbench.core.launch import TEXTURE_SIZES, Constants, Parameter, Source
from workbench.core.members import DataType, dtype_of
from workbench.core.spelling import spelt
from workbench.engines.metal import failures, struct_layout
from workbench.engines.metal.api import Metal, device, objc, reason
from workbench.errors import CompileError, LaunchError, did_you_mean
from workbench.msl import includes, packing, tokens
from workbench.msl.declarations import BufferDeclaration, KernelDeclaration, outline

_LANGUAGES = (27, "4_1"), (26, "4_0"), (15, "3_2")  # By the macOS that brought each.

TEXTURE_TYPES = {
    "1d": Metal.MTLTextureType1D,
    "1d_array": Metal.MTLTextureType1DArray,
    "2d": Metal.MTLTextureType2D,
    "2d_array": Metal.MTLTextureType2DArray,
    "3d": Metal.MTLTextureType3D,
}
_KINDS = {number: kind for kind, number in TEXTURE_TYPES.items()}
_UNSUPPORTED = {
    Metal.MTLTextureTypeCube: "a cube texture",
    Metal.MTLTextureTypeCubeArray: "an array of cube textures",
    Metal.MTLTextureType2DMultisample: "a multisampled texture",
    Metal.MTLTextureType2DMultisampleArray: "an array of multisampled textures",
    Metal.MTLTextureTypeTextureBuffer: "a texture buffer",
}

# For each buffer as declared: its address space, and which parameter it is, if it is not left out.
Packed = tuple[tuple[str, int | None], ...]


class Reflected(NamedTuple):
    parameter: Parameter
    is_used: bool
    layout: DataType


class Pipeline(NamedTuple):
    state: Any
    max_threads: int
    static_bytes: int  # Of threadgroup memory.
    buffers: tuple[Reflected, ...]
    threadgroups: dict[int, tuple[str, bool]]  # Each one's name, and whether it is used.
    resources: tuple[Reflected, ...]  # Its textures and samplers.


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...]
    packed: Packed  # Empty unless it takes more than Metal allows.
    layouts: dict[str, DataType]
    textured: bool  # Whether it takes textures or samplers.


@lru_cache(maxsize=256)
def kernels(source: Source) -> tuple[str, ...]:
    with objc.autorelease_pool():
        library = _library(source, _texts(source)[1])
        return tuple(
            str(name)
            for name in library.functionNames()
            if library.newFunctionWithName_(name).functionType() == Metal.MTLFunctionTypeKernel
        )


@lru_cache(maxsize=1024)
def signature(source: Source, entry: str, constants: Constants) -> Signature:
    """Reflection gives the types. Only the text tells references, and the slots before packing."""
    written, accepted = _texts(source)
    try:
        kernel = outline(written).definition(entry)
    except CompileError:
        kernel = None
    packed = kernel if kernel and written is not accepted and packing.oversized(kernel) else None
    if packed:
        found = list(_packed_buffers(source, entry, constants, packed))
    else:
        declared = {buffer.name: buffer for buffer in kernel.buffers} if kernel else {}
        buffers = pipeline(source, entry, constants).buffers
        found = [(each, declared.get(each.parameter.name)) for each in buffers]
    parameters = [
        parameter._replace(pointer=not (buffer and buffer.reference))
        for (parameter, used, _), buffer in found
        if used or not buffer or not buffer.condition or dict(constants).get(buffer.condition)
    ]
    parameters.sort(key=lambda parameter: parameter.slot)
    positions = {parameter.name: position for position, parameter in enumerate(parameters)}
    order = [(b.space, positions.get(b.name)) for b in packed.buffers] if packed else []
    layouts = {each.parameter.name: each.layout for each, _ in found}
    text = packing.exposed(outline(written), 0) if packed else accepted
    resources = _pipeline(source, text, entry, constants).resources
    conditions = outline(written).conditions(kernel) if kernel and resources else {}
    others = [
        parameter
        for parameter, used, _ in resources
        if used or not (name := conditions.get(parameter.name)) or dict(constants).get(name)
    ]
    others.sort(key=lambda parameter: (parameter.kind == "sampler", parameter.slot))
    others += [TEXTURE_SIZES] * any(parameter.kind != "sampler" for parameter in others)
    return Signature((*parameters, *others), tuple(order), layouts, bool(others))


def _packed_buffers(
    source: Source, entry: str, constants: Constants, kernel: KernelDeclaration
) -> Iterator[tuple[Reflected, BufferDeclaration | None]]:
    declared = {buffer.name: buffer for buffer in kernel.buffers}
    for first in range(0, len(kernel.buffers), packing.WINDOW):
        text = packing.exposed(outline(_texts(source)[0]), first)
        for parameter, used, layout in _pipeline(source, text, entry, constants).buffers:
            if buffer := declared.get(parameter.name):
                yield Reflected(parameter._replace(slot=buffer.slot or 0), used, layout), buffer


@lru_cache(maxsize=1024)
def pipeline(
    source: Source, entry: str, constants: Constants, slabs: tuple[packing.Slab, ...] = ()
) -> Pipeline:
    written, text = _texts(source)
    if slabs and (kernel := outline(written).definition(entry)):
        text = packing.pack(outline(written), kernel.name, slabs)
    return _pipeline(source, text, entry, constants)


@lru_cache(maxsize=256)
def _texts(source: Source) -> tuple[str, str]:
    """The file as written, and as Apple's compiler accepts it: the same, unless it is packed."""
    # The library goes before the defines: its templates have parameters with names such as N and T.
    needs_library = bool(source.defines) or not (source.preamble or "<metal_stdlib>" in source.text)
    written = "#include <metal_stdlib>\n" * needs_library + includes.inline(source)
    try:
        _library(source, written)
    except CompileError:
        if (packed := packing.exposed(outline(written), 0)) == written:
            raise
    else:
        return written, written
    _library(source, packed)
    return written, packed


@lru_cache(maxsize=256)
def _library(source: Source, text: str) -> Any:
    with objc.autorelease_pool(), events.timed("compile", source.texts[0][0], "metal"):
        library, error = device().newLibraryWithSource_options_error_(text, _options(source), None)
        if library is None:  # There is an error for mere warnings too.
            raise failures.not_compiled(reason(error), source)
        return library


def _options(source: Source) -> Any:
    """For a body, as MLX sets them, so that it means the same by either way to the GPU."""
    options = Metal.MTLCompileOptions.alloc().init()
    version = next((name for macos, name in _LANGUAGES if objc.macos_available(macos)), "3_1")
    if (chosen := source.metal.replace(".", "_")) > version:
        raise LaunchError(
            f"Metal {source.metal} needs a newer macOS. This one has {version.replace('_', '.')}."
        )
    options.setLanguageVersion_(getattr(Metal, f"MTLLanguageVersion{chosen or version}"))
    if objc.macos_available(15):
        options.setMathMode_(getattr(Metal, f"MTLMathMode{source.math.title()}"))
        if source.math == "safe" and not source.preamble:  # The mode alone leaves them fast.
            options.setMathFloatingPointFunctions_(Metal.MTLMathFloatingPointFunctionsPrecise)
    elif source.math == "relaxed":
        raise failures.no_relaxed_math()
    else:
        options.setFastMathEnabled_(source.math == "fast")
    return options


@lru_cache(maxsize=1024)
def _pipeline(source: Source, text: str, entry: str, constants: Constants) -> Pipeline:
    library = _library(source, text)
    with objc.autorelease_pool(), events.timed("compile", entry, "metal"):
        function = library.newFunctionWithName_(entry)
        if function is None:
            hint = did_you_mean(entry, kernels(source))
            raise LaunchError(f"the file has no kernel {entry!r}.{hint}")
        declared = {str(k): v for k, v in function.functionConstantsDictionary().items()}
        _check_names(text, entry, declared, constants)
        if declared:
            values = _values(declared, constants)
            function, error = library.newFunctionWithName_constantValues_error_(entry, values, None)
            if function is None:
                raise failures.not_loaded(entry, reason(error))
        wanted = Metal.MTLPipelineOptionBindingInfo | Metal.MTLPipelineOptionBufferTypeInfo
        make = device().newComputePipelineStateWithFunction_options_reflection_error_
        state, reflection, error = make(function, wanted, None, None)
        if state is None:
            raise failures.not_loaded(entry, reason(error))
        limits = state.maxTotalThreadsPerThreadgroup(), state.staticThreadgroupMemoryLength()
        return Pipeline(state, limits[0], limits[1], *_reflect(entry, reflection))


def _check_names(text: str, entry: str, declared: dict[str, Any], constants: Constants) -> None:
    given = dict(constants)
    for name in given.keys() - declared.keys():
        if name not in tokens.identifiers(text):  # Else it may be another kernel's.
            hint = did_you_mean(name, declared)
            raise LaunchError(f"the file has no function constant {name!r}.{hint}")
    for name, constant in declared.items():
        if constant.required() and name not in given:
            raise LaunchError(
                f"{entry} needs the function constant {name!r}."
                f" Give {spelt(f'constants={{{name!r}: ...}}')}."
            )


def _values(declared: dict[str, Any], constants: Constants) -> Any:
    values = Metal.MTLFunctionConstantValues.alloc().init()
    for name, value in constants:
        if (constant := declared.get(name)) is not None:
            data = _constant_bytes(name, value, *struct_layout.NUMBERS[constant.type()])
            values.setConstantValue_type_atIndex_(data, constant.type(), constant.index())
    return values


def _constant_bytes(name: str, value: Any, dtype: mx.Dtype, count: int) -> bytes:
    numbers = list(value) if isinstance(value, tuple) else [value]
    fits = len(numbers) == count
    if not mx.issubdtype(dtype, mx.floating):
        low, high = (0, 1) if dtype == mx.bool_ else (mx.iinfo(dtype).min, mx.iinfo(dtype).max)
        fits &= all(low <= number <= high and number == int(number) for number in numbers)
    if not fits:
        kind = f"{count} × {name_of(dtype)}" if count > 1 else name_of(dtype)
        raise LaunchError(f"the function constant {name!r} is {kind}, which cannot hold {value!r}.")
    return to_bytes(numbers + [0] * (count == 3), dtype)  # Three take the room of four.


def _reflect(entry: str, reflection: Any) -> tuple[tuple[Reflected, ...], dict, tuple]:
    buffers, threadgroups, resources = [], {}, []
    for binding in reflection.bindings():
        name, index, used = str(binding.name()), int(binding.index()), bool(binding.isUsed())
        if binding.type() == Metal.MTLBindingTypeBuffer:
            writable = binding.access() != Metal.MTLBindingAccessReadOnly
            layout, size = struct_layout.layout(binding), max(int(binding.bufferDataSize()), 1)
            parameter = Parameter(name, index, writable, dtype_of(layout), size, True)
            buffers.append(Reflected(parameter, used, layout))
        elif binding.type() == Metal.MTLBindingTypeThreadgroupMemory:
            threadgroups[index] = name, used
        elif binding.type() == Metal.MTLBindingTypeSampler:
            parameter = Parameter(name, index, False, None, 1, False, "sampler")
            resources.append(Reflected(parameter, used, None))
        elif not (what := _unsupported(binding)):
            writable = binding.access() != Metal.MTLBindingAccessReadOnly
            dtype = struct_layout.NUMBERS[binding.textureDataType()].dtype
            parameter = Parameter(
                name, index, writable, dtype, 1, True, _KINDS[binding.textureType()]
            )
            resources.append(Reflected(parameter, used, None))
        elif used:
            raise LaunchError(
                f"the parameter {name!r} of {entry} is {what}, which the workbench cannot pass."
            )
    return tuple(buffers), threadgroups, tuple(resources)


def _unsupported(binding: Any) -> str:
    """What it is, or "" for a texture that can be passed."""
    if binding.type() != Metal.MTLBindingTypeTexture:
        return "a tensor, a function table or the like"
    if binding.arrayLength() > 1:
        return "an array<> of textures"
    if binding.isDepthTexture():
        return "a depth texture"
    if binding.textureDataType() == Metal.MTLDataTypeULong:
        return "a texture of ulongs"
    return _UNSUPPORTED.get(binding.textureType(), "")
