"""PyObjC's `Metal` and `objc` modules for `fake_mac`, over the CPU engine.

Names, numbers and return shapes follow Metal's headers and PyObjC's metadata. Where Metal's
validation layer would abort, this asserts. A command buffer runs as late as it may.
"""

import itertools
import math
import re
import threading
import time
from collections import deque, namedtuple
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import fake_textures
import mlx.core as mx
import numpy as np

from workbench import engines
from workbench.core import events, members
from workbench.core.arguments import Address, InPlace, Table
from workbench.core.launch import Constants, Launch, Source
from workbench.engines.cpu.program import program
from workbench.errors import CompileError, LaunchError
from workbench.msl.lowering.lower import lower

TOO_MANY_BUFFERS = (
    "program_source:40:20: error: 'buffer' attribute parameter is out of bounds:"
    " must be between 0 and 30"
)
# Each vector's number follows its scalar's.
SCALARS = {
    "Float": (3, mx.float32),
    "Half": (16, mx.float16),
    "Int": (29, mx.int32),
    "UInt": (33, mx.uint32),
    "Short": (37, mx.int16),
    "UShort": (41, mx.uint16),
    "Char": (45, mx.int8),
    "UChar": (49, mx.uint8),
    "Bool": (53, mx.bool_),
    "Long": (81, mx.int64),
    "ULong": (85, mx.uint64),
    "BFloat": (121, mx.bfloat16),
}
NUMBERS = {
    "MTLDataTypeStruct": 1,
    "MTLDataTypeArray": 2,
    "MTLDataTypePointer": 60,
    "MTLBindingAccessReadOnly": 0,
    "MTLBindingTypeBuffer": 0,
    "MTLBindingTypeThreadgroupMemory": 1,
    "MTLCommandBufferStatusCompleted": 4,
    "MTLCommandBufferStatusError": 5,
    "MTLFunctionTypeKernel": 3,
    "MTLLanguageVersion3_0": 196608,
    "MTLLanguageVersion3_1": 196609,
    "MTLLanguageVersion3_2": 196610,
    "MTLLanguageVersion4_0": 262144,
    "MTLLanguageVersion4_1": 262145,
    "MTLMathFloatingPointFunctionsPrecise": 1,
    "MTLMathModeSafe": 0,
    "MTLMathModeRelaxed": 1,
    "MTLMathModeFast": 2,
    "MTLPipelineOptionBindingInfo": 1,
    "MTLPipelineOptionBufferTypeInfo": 2,
    "MTLPurgeableStateEmpty": 4,
    "MTLResourceStorageModeShared": 0,
    "MTLResourceUsageRead": 1,
    "MTLResourceUsageWrite": 2,
}
NUMBERS |= {
    f"MTLDataType{name}{lanes}": first + more
    for name, (first, _) in SCALARS.items()
    for more, lanes in enumerate(("", 2, 3, 4))
}
NUMBERS |= {
    f"MTLDataType{name}{columns}x{rows}": first + 3 * (columns - 2) + rows - 2
    for name, first in (("Float", 7), ("Half", 20))
    for columns in (2, 3, 4)
    for rows in (2, 3, 4)
}
LANGUAGES = {14: "3.1", 15: "3.2", 26: "4.0", 27: "4.1"}  # The newest on each macOS.
IGNORED = (
    "Ignored (for causing prior/excessive GPU errors)"
    " (00000004:kIOGPUCommandBufferCallbackErrorSubmissionsIgnored)"
)
MTLSize = namedtuple("MTLSize", "width height depth")

_CONSTANT = re.compile(r"constant\s+([a-z]+)(\d?)\s+(\w+)\s*\[\[\s*function_constant\((\d+)\)")
_POINTERS = re.compile(r"struct \w+ \{[^}]*\*")
_addresses = itertools.count(0x5A << 48, 1 << 34)
_pools = threading.local()
_patching = threading.RLock()


def modules(mac):
    registered = {}
    device = Device(mac, registered)
    metal = SimpleNamespace(
        MTLCopyAllDevices=lambda: [device],
        MTLCreateSystemDefaultDevice=lambda: device,
        MTLCompileOptions=_class(lambda: CompileOptions(mac)),
        MTLFunctionConstantValues=_class(lambda: ConstantValues(registered)),
        MTLSize=MTLSize,
        **fake_textures.NAMES,
        **NUMBERS,
    )
    objc = SimpleNamespace(
        autorelease_pool=_autorelease_pool,
        macos_available=lambda major: mac.macos >= major,
        registerMetaDataForSelector=lambda _, name, facts: registered.update({name: facts}),
    )
    return {"Metal": metal, "objc": objc}


def with_fast_functions(text):
    """Of Apple's fast functions, `tanh` stands for all: it overflows into a NaN above 44."""
    preamble, mark, own = text.rpartition('#line 1 "header"')
    own, count = re.subn(r"(?<![\w:])(metal::|fast::)*tanh\(", "fast_tanh(", own)
    fast = "template <class T> T fast_tanh(T x) { x = T(metal::exp(x + x)); return (x-1) / (x+1); }"
    return f"{preamble}{fast}\n{mark}{own}" if count else text


def too_much_threadgroup_memory(source, entry, constants=()):
    """What Metal says when it cannot make the pipeline, or ""."""
    size = program(source, entry, constants).threadgroup_bytes
    said = f"Threadgroup memory size ({size}) exceeds the maximum threadgroup memory allowed"
    return f"{said} (32768)" * (size > 32768)


def log_of(error):
    """What the CPU engine refuses with no compiler, Apple's compiler would have in its log."""
    return error.log or f"{error.file}:{error.line}:1: error: {error.message}"


@contextmanager
def unannounced():
    """What the CPU engine does on a fake Mac's behalf is no event."""
    with _patching:
        announce = events.announce
        with mock.patch.object(events, "announce", lambda e: e.device == "cpu" or announce(e)):
            yield


@contextmanager
def _autorelease_pool():
    _pools.depth = getattr(_pools, "depth", 0) + 1
    try:
        yield
    finally:
        _pools.depth -= 1


def _in_pool():
    assert getattr(_pools, "depth", 0), "this leaks without an autorelease pool"


def _class(make):
    return SimpleNamespace(alloc=lambda: SimpleNamespace(init=make))


def _object(**answers):
    """An object whose methods give these answers."""
    return SimpleNamespace(**{name: lambda v=value: v for name, value in answers.items()})


def _modifier(registered, selector, argument):
    return registered.get(selector, {}).get("arguments", {}).get(argument, {}).get("type_modifier")


class CompileOptions:
    def __init__(self, mac):
        self.mac, self.math, self.version, self.precise = mac, "fast", None, False

    def setLanguageVersion_(self, version):
        assert (
            version <= NUMBERS[f"MTLLanguageVersion{LANGUAGES[self.mac.macos].replace('.', '_')}"]
        )
        self.version = version

    def setMathMode_(self, mode):
        assert self.mac.macos >= 15
        self.math = ("safe", "relaxed", "fast")[mode]

    def setFastMathEnabled_(self, fast):
        self.math, self.precise = "fast" if fast else "safe", not fast

    def setMathFloatingPointFunctions_(self, functions):
        assert self.mac.macos >= 15
        self.precise = functions == NUMBERS["MTLMathFloatingPointFunctionsPrecise"]


class ConstantValues:
    def __init__(self, registered):
        self.registered, self.given = registered, {}

    def setConstantValue_type_atIndex_(self, data, kind, index):
        if _modifier(self.registered, b"setConstantValue:type:atIndex:", 2) != b"n":
            raise ValueError("depythonifying 'pointer', got 'bytes'")
        first, dtype = max(
            (pair for pair in SCALARS.values() if pair[0] <= kind), key=lambda p: p[0]
        )
        values = mx.array(list(data), mx.uint8).view(dtype).tolist()[: kind - first + 1]
        self.given[index] = kind, values[0] if kind == first else tuple(values)


class Device:
    def __init__(self, mac, registered):
        self.mac, self.registered, self.cpu = mac, registered, engines.engine_for("cpu")

    def maxBufferLength(self):
        return self.mac.info["max_buffer_length"]

    def newBufferWithLength_options_(self, length, options):
        assert options == 0
        if not 0 < length <= self.maxBufferLength():
            return None
        self.mac.buffers.append(Buffer(length))
        return self.mac.buffers[-1]

    def newTextureWithDescriptor_(self, descriptor):
        _in_pool()
        return fake_textures.Texture(descriptor)

    def newSamplerStateWithDescriptor_(self, descriptor):
        _in_pool()
        return fake_textures.sampler(descriptor)

    def newCommandQueue(self):
        return CommandQueue(self)

    def newLibraryWithSource_options_error_(self, text, options, error):
        _in_pool()
        assert error is None and options.version and '#include "' not in text
        self.mac.texts.append(text)
        text = text if options.precise else with_fast_functions(text)
        try:
            with unannounced():
                metal = "{}.{}".format(*divmod(options.version, 1 << 16))
                library = Library(self.cpu, Source(text, (), math=options.math, metal=metal))
        except CompileError as failure:
            return None, _object(localizedDescription=log_of(failure))
        return library, _object(localizedDescription="program_source:1:1: warning: unused")

    def newComputePipelineStateWithFunction_options_reflection_error_(
        self, function, options, *out
    ):
        _in_pool()
        assert out == (None, None) and options == 3
        assert function.constants or not function.library.constants, "it is not specialised"
        with unannounced():
            state = PipelineState(self.mac, function)
        if said := too_much_threadgroup_memory(*state.key):
            return None, None, _object(localizedDescription=said)
        selector = b"newComputePipelineStateWithFunction:options:reflection:error:"
        if _modifier(self.registered, selector, 4) != b"o":
            return state, None
        return state, _object(bindings=list(state.bindings())), None


class Buffer:
    def __init__(self, length):
        self.data, self.length = np.zeros(length, np.uint8), length
        self.address = next(_addresses)

    def gpuAddress(self):
        return self.address

    def contents(self):
        return SimpleNamespace(as_buffer=lambda count: memoryview(self.data)[:count])

    def setPurgeableState_(self, state):
        assert state == NUMBERS["MTLPurgeableStateEmpty"]
        self.data.fill(0xDD)
        self.data = None


class Library:
    def __init__(self, cpu, source):
        self.cpu, self.source, self.constants, ones = cpu, source, {}, []
        firsts = {name.lower(): first for name, (first, _) in SCALARS.items()}
        for scalar, lanes, name, index in _CONSTANT.findall(source.text):
            self.constants[name] = {
                "type": firsts[scalar] + int(lanes or 1) - 1,
                "index": int(index),
            }
            ones.append((name, (1,) * int(lanes) if lanes else 1))
        self.ones, self.all_on = ones, {}
        for name in cpu.kernels(source):
            if len(lower(source, name, tuple(ones)).buffers) > 31:
                raise CompileError("", log=TOO_MANY_BUFFERS)
            self.all_on[name] = cpu.parameters(source, name, tuple(ones))
            if any(p.kind == "buffer" and p.slot > 30 for p in self.all_on[name]):
                raise CompileError("", log=TOO_MANY_BUFFERS)

    def functionNames(self):
        return list(self.all_on)

    def newFunctionWithName_(self, name):
        return Function(self, name, ()) if name in self.all_on else None

    def newFunctionWithName_constantValues_error_(self, name, values, error):
        given = []
        for key, constant in self.constants.items():
            if constant["index"] in values.given:
                kind, value = values.given[constant["index"]]
                assert kind == constant["type"]
                given.append((key, value))
        return Function(self, name, _Specialised(given)), None


class _Specialised(tuple):
    def __bool__(self):
        return True


class Function(namedtuple("Function", "library name constants")):
    def functionType(self):
        return NUMBERS["MTLFunctionTypeKernel"]

    def functionConstantsDictionary(self):
        constants = self.library.constants.items()
        return {name: _object(**facts, required=self.needs(name)) for name, facts in constants}

    def needs(self, constant):
        others = tuple(pair for pair in self.library.ones if pair[0] != constant)
        try:
            lower(self.library.source, self.name, others)
        except LaunchError:
            return True
        return False


class PipelineState:
    def __init__(self, mac, function):
        self.mac, self.library = mac, function.library
        self.key = function.library.source, function.name, tuple(function.constants)
        self.parameters = self.library.cpu.parameters(*self.key)

    def maxTotalThreadsPerThreadgroup(self):
        return self.mac.max_threads

    def staticThreadgroupMemoryLength(self):
        return -(-program(*self.key).threadgroup_bytes // 16) * 16

    def bindings(self):
        """A buffer that a function constant leaves out is still listed, as unused."""
        firsts = {dtype: first for first, dtype in SCALARS.values()}
        used = {parameter.name: parameter for parameter in self.parameters}
        for p in ({p.name: p for p in self.library.all_on[self.key[1]]} | used).values():
            if p.kind != "buffer":
                if facts := fake_textures.reflected(p, firsts):
                    yield _object(name=p.name, index=p.slot, isUsed=p.name in used, **facts)
                continue
            lanes = p.itemsize // p.dtype.size if p.dtype else 0
            # Only a struct of pointers is described, since that takes a compile.
            has_pointers = not p.dtype and p.name in used and _POINTERS.search(self.key[0].text)
            layout = self.library.cpu.layout(*self.key, p.name) if has_pointers else None
            yield _object(
                name=p.name,
                index=p.slot,
                type=0,
                isUsed=p.name in used,
                access=int(p.writable),
                bufferDataType=firsts[p.dtype] + lanes - 1 if 0 < lanes <= 4 else 1,
                bufferDataSize=p.itemsize,
                bufferStructType=_described(layout)[1],
                bufferPointerType=None,
            )
        code = program(*self.key)
        for number, item in enumerate(code.lowered.threadgroups):
            yield _object(
                name=item.name, index=item.slot, type=1, isUsed=code.uses_threadgroup(number)
            )


def _described(kind):
    """A type as Metal's reflection has it: a number, and a struct's, array's or pointer's facts."""
    if isinstance(kind, members.Numbers):
        first = next(first for first, dtype in SCALARS.values() if dtype == kind.dtype)
        return first + kind.lanes - 1, None, None, None
    if isinstance(kind, members.Struct):
        parts = "dataType", "structType", "arrayType", "pointerType"
        described = [
            _object(name=name, offset=offset, **dict(zip(parts, _described(inner), strict=True)))
            for name, (offset, inner) in kind.members.items()
        ]
        return 1, _object(members=described), None, None
    if isinstance(kind, members.Array):
        facts = _object(arrayLength=kind.length, stride=kind.stride)
        return 2, None, _with_element(facts, lambda: kind.element), None
    if isinstance(kind, members.Pointer):
        facts = _object(access=int(kind.writable), dataSize=kind.itemsize)
        return 60, None, None, _with_element(facts, kind.target)
    return 0, None, None, None


def _with_element(facts, element):
    for index, part in enumerate(("Type", "StructType", "ArrayType", "PointerType")):
        setattr(facts, f"element{part}", lambda index=index: _described(element())[index])
    return facts


class CommandQueue:
    def __init__(self, device):
        self.device, self.waiting, self.lock = device, deque(), threading.RLock()
        self.faults = 0

    def commandBuffer(self):
        _in_pool()
        if len(self.waiting) >= 64:
            self.waiting[0].waitUntilCompleted()
        return CommandBuffer(self)


class CommandBuffer:
    def __init__(self, queue):
        self.queue, self.state, self.encoder, self.failure = queue, 0, None, None

    def setLabel_(self, label):
        self.label = label

    def computeCommandEncoder(self):
        self.encoder = Encoder()
        return self.encoder

    def commit(self):
        assert self.state == 0 and self.encoder.ended
        mac, self.state = self.queue.device.mac, 2
        self.failure, mac.fail_next = mac.fail_next, None
        self.queue.waiting.append(self)
        mac.committed.append(self)

    def waitUntilCompleted(self):
        assert self.state >= 2
        with self.queue.lock:
            while self.state < 4:
                self.queue.waiting.popleft().execute()

    def execute(self):
        self.start = time.perf_counter()
        self.failure = IGNORED if self.queue.faults >= 2 else self.failure
        self.queue.faults += bool(self.failure)
        for dispatch in () if self.failure else self.encoder.dispatches:
            with unannounced():
                _run(*dispatch)
        self.end, self.state = time.perf_counter(), 5 if self.failure else 4

    def status(self):
        return self.state

    def error(self):
        return self.failure and _object(localizedDescription=self.failure)

    def GPUStartTime(self):
        return self.start if self.state >= 4 else 0.0

    def GPUEndTime(self):
        return self.end if self.state >= 4 else 0.0


class Encoder:
    def __init__(self):
        self.bound, self.lengths, self.dispatches, self.ended = {}, {}, [], False
        self.used = {}

    def setComputePipelineState_(self, state):
        self.pipeline = state

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        assert 0 <= index <= 30 and 0 <= offset < buffer.length
        self.bound[index] = buffer, offset

    def setBytes_length_atIndex_(self, data, length, index):
        assert 0 <= index <= 30 and 0 < length <= min(len(data), 4096)
        self.bound[index] = bytes(data[:length]), 0

    def setTexture_atIndex_(self, texture, index):
        assert 0 <= index < 128 and isinstance(texture, fake_textures.Texture)
        self.bound["texture", index] = texture

    def setSamplerState_atIndex_(self, sampler, index):
        assert 0 <= index < 16
        self.bound["sampler", index] = sampler

    def useResource_usage_(self, buffer, usage):
        self.used[buffer] = self.used.get(buffer, 0) | usage

    def setThreadgroupMemoryLength_atIndex_(self, length, index):
        assert length % 16 == 0 and 0 <= index <= 30
        self.lengths[index] = length

    def dispatchThreads_threadsPerThreadgroup_(self, grid, group):
        assert isinstance(grid, MTLSize) and isinstance(group, MTLSize) and min(*grid, *group) > 0
        assert math.prod(group) <= self.pipeline.maxTotalThreadsPerThreadgroup()
        assert sum(self.lengths.values()) + self.pipeline.staticThreadgroupMemoryLength() <= 32768
        state = dict(self.bound), dict(self.used), dict(self.lengths)
        self.dispatches.append((self.pipeline, *state, grid, group))

    def endEncoding(self):
        self.ended = True


class _Bound(InPlace):
    """A buffer from an offset. With negative strides, a kernel also reads what lies before."""

    def __init__(self, name, data, offset, writable):
        super().__init__(name, data[offset:] if writable else data, mx.uint8, writable)
        self.origin = 0 if writable else offset

    identity = property(lambda self: (super().identity, self.origin))
    span = property(lambda self: (self.nbytes, self.origin))


def _run(state, bound, used, lengths, grid, group):
    arguments = []
    for parameter in (each for each in state.parameters if each.kind == "buffer"):
        held, offset = bound[parameter.slot]
        if isinstance(held, bytes):
            assert not parameter.writable, "bytes are bound to an argument with write access"
            data = np.frombuffer(held, np.uint8)
        else:
            assert held.data is not None, "a queued launch uses a purged buffer"
            assert offset % (parameter.dtype.size if parameter.dtype else 4) == 0
            data = held.data
        arguments.append(_Bound(parameter.name, data, offset, parameter.writable))
    others, formats = fake_textures.arguments(state.parameters, bound)
    arguments += others
    for index, argument in enumerate(arguments if used else ()):
        if argument not in others:
            arguments[index] = _linked(argument, used, arguments)
    source, entry, constants = state.key
    constants = Constants((*constants, *formats)) if formats else constants
    sizes = tuple(grid), tuple(group)
    launch = Launch(entry, source, entry, tuple(arguments), *sizes, constants, (*lengths.items(),))
    try:
        state.library.cpu.run(launch)
        state.library.cpu.synchronize()
    except LaunchError as error:
        raise AssertionError(f"Metal would not have told: {error}") from error


def _linked(argument, used, arguments):
    """If it holds GPU addresses, a table of them. What they point to joins ``arguments``."""
    words = argument.array[: argument.array.size // 8 * 8].view(np.uint64).tolist()
    addresses = []
    for position, word in enumerate(words):
        if word >> 48 == 0x5A:
            reached = [buffer for buffer in used if 0 <= word - buffer.address < buffer.length]
            assert reached, "a struct points to a buffer that was not given to useResource"
            data, writable = reached[0].data[word - reached[0].address :], used[reached[0]] > 1
            addresses.append(Address(8 * position, len(arguments), 1))
            arguments.append(InPlace(f"pointee {len(arguments)}", data, mx.uint8, writable))
    table = Table(argument.name, argument.array.tobytes(), tuple(addresses), argument.writable)
    return table if addresses else argument
