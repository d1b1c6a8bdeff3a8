"""Base class of body and whole-file kernels."""

import copy
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import mlx.core as mx
import numpy as np

from workbench import engines
from workbench.calls import launch_rules as rules
from workbench.calls import tensors
from workbench.calls.buffer import Buffer, engine_of
from workbench.calls.call import Bindable, Call, is_intercepted, returned
from workbench.calls.options import NAMES, Options, frozen, merged
from workbench.calls.texture import Texture
from workbench.core import events
from workbench.core.textures import Sampler
from workbench.engines.base import Device, Engine
from workbench.errors import LaunchError

if TYPE_CHECKING:  # The tools load when they are first used.
    from workbench.tools.bench.timing import Timing
    from workbench.tools.check.report import Report
    from workbench.tools.debug.trace import Trace
    from workbench.tools.interact.widget import Interactive
    from workbench.tools.profile.counts import Profile
    from workbench.tools.tune.result import Tuning
    from workbench.tools.verify.result import Verification

_MAX_REMEMBERED = 256
_MAX_SETTLED = 4096
_RESIDENT = frozenset((Buffer, Texture))
_REPEATABLE = _RESIDENT | {int, float, bool, Sampler, np.float32, np.int32, np.uint32}


class _Settled(NamedTuple):
    """What the rules gave for one set of shapes."""

    options: dict[str, Any]
    warnings: tuple[str, ...]
    numbers: list[int]  # The places of the arguments whose values a rule saw.


class _Help:
    """As a class's ``__doc__``, it gives each kernel a page of its own for ``kernel?``."""

    def __init__(self, general: str | None) -> None:
        self._general = general

    def __get__(self, kernel: "BaseKernel | None", _: type) -> str | None:
        if kernel is None:
            return self._general
        from workbench.kernels.help import page

        return page(kernel._interface(), kernel._defaults, self._general or "")


class BaseKernel(Bindable):
    """A kernel. Every method takes the kernel's arguments, then the launch options."""

    tuning: "Tuning | None" = None  # What a cell's --tune found.
    trace: "Trace | None" = None  # What a cell's --debug recorded.
    verification: "Verification | None" = None  # What a cell's --verify found.

    def __init_subclass__(cls) -> None:
        cls.__doc__ = _Help(cls.__doc__)  # type: ignore[assignment]

    def __init__(self, name: str) -> None:
        self.name = self.__name__ = name
        self._told: set[object] = set()  # What it has warned of.
        self._set_defaults({})

    def _set_defaults(self, options: Options) -> None:
        self._defaults, self._has_rules = options, rules.follows_inputs(options)
        self._remembered: dict[Any, Any] = {}
        self._judged: tuple = ()  # The engine and the source whose verdict was told last.
        self._settled: dict[Any, _Settled] = {}
        self._shortcuts: dict[Any, tuple[Engine, Callable[[Sequence], list[mx.array]]]] = {}

    @abstractmethod
    def _call(self, args: tuple, options: dict[str, Any]) -> Call:
        """``options`` hold the defaults too, and are its own to change."""

    def _bind(self, /, *args: Any, **options: Any) -> Call:
        if "into" in options and (call := self._bind_into(args, options)):
            return call
        if "torch" in sys.modules and (lent := tensors.among((*args, *options.values()))):
            return self._bind_tensors(args, options, lent)
        if self._has_rules or (options and rules.follows_inputs(options)):
            return self._bind_by_rules(args, options)
        return self._call(args, merged(self._defaults, options) if self._defaults else options)

    def _bind_into(self, args: tuple, options: dict[str, Any]) -> Call | None:
        """None if ``into`` is no option here, but perhaps an argument."""
        return None

    def _bind_tensors(self, args: tuple, options: dict[str, Any], lent: list[Any]) -> Call:
        device = options.get("device") or self._defaults.get("device") or tensors.device_of(lent)
        loans = tensors.Loans(self._engine(device, (*args, *options.values())).device)
        named = {name: loans.stand_in(value) for name, value in options.items()}
        return loans.repaying(self._bind(*map(loans.stand_in, args), **named))

    def _engine(self, device: Device | str | None, values: Sequence[Any]) -> Engine:
        return engine_of(device, values)

    def _bind_by_rules(self, args: tuple, given: dict[str, Any]) -> Call:
        values, key = args, (*map(rules.kind, args),)
        rest: dict[str, Any] = {}
        if given:
            ruled = {name: value for name, value in given.items() if name in rules.RULED}
            rest = {name: value for name, value in given.items() if name not in ruled}
            named = {name: value for name, value in rest.items() if name not in NAMES}
            values = (*args, *named.values())
            key += frozen(ruled), *named, *map(rules.kind, named.values())
        settled = self._settled.get(key)
        if settled and settled.numbers:
            settled = self._settled.get((key, *[repr(values[i]) for i in settled.numbers]))
        if settled is None:
            settled = self._settle(args, given)
            remember(self._settled, key, settled, _MAX_SETTLED)
            if settled.numbers:
                self._settled[key, *[repr(values[i]) for i in settled.numbers]] = settled
        try:
            call = self._call(args, merged(settled.options, rest) if rest else {**settled.options})
        except LaunchError as error:
            if settled.warnings:  # A size that was dropped may be the cause.
                error.args = (f"{error} Here {settled.warnings[0]}",)
            raise
        if settled.warnings:
            return call.changed(warnings=settled.warnings + call.launch.warnings)
        return call

    def _settle(self, args: tuple, given: Options) -> _Settled:
        options = merged(self._defaults, given)
        scope = self._scope(self._inputs(args, options), options)
        kept = {name: value for name, value in self._defaults.items() if name not in rules.RULED}
        kept |= {name: value for name, value in scope.resolved().items() if name in rules.RULED}
        order = [*[*scope.inputs][: len(args)], *(name for name in given if name not in NAMES)]
        numbers = {name for name in scope.used if type(scope.inputs[name]) is not rules.Shaped}
        places = [place for place, name in enumerate(order) if name in numbers]
        return _Settled(kept, tuple(scope.warnings), places)

    def _interface(self) -> str:
        """How it is called, and what it gives."""
        return self.name

    def _inputs(self, args: tuple, options: Options) -> dict[str, Any]:
        return {}

    def _parameters(self, args: tuple, options: Options) -> tuple[str, ...]:
        return ()

    def _texts(self) -> list[str]:
        return []

    def _scope(self, inputs: Options, options: Options) -> rules.Scope:
        return rules.Scope(inputs, options, {})

    def _fixed(self, args: tuple, options: Options) -> dict[str, Any]:
        """The options of this call that would stay as they are on inputs of other shapes.

        The rest follow the inputs by rules, or are not given. A dict keeps its fixed entries.
        """
        options = merged(self._defaults, options)
        scope = self._scope(self._inputs(args, options), options)

        def fixed(given: Options, values: Options) -> dict[str, Any]:
            return {
                name: fixed(value, values[name]) if isinstance(value, dict) else values[name]
                for name, value in given.items()
                if values[name] is not None
                and (isinstance(value, dict) or not scope.depends_on_inputs(value))
            }

        return fixed({k: v for k, v in options.items() if k in NAMES}, scope.resolved())

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if self._shortcuts and not (events.listeners or is_intercepted()):
            known = self._shortcuts.get(_key(args, options))
            if known and known[0] in engines.active():
                return returned(known[1](args))
        engine, launch = call = self._bind(*args, **options)
        outputs = call.run()
        if self._judged != (judged := (engine, launch.source)) and call.warn_if_invalid(self._told):
            self._judged = judged
        # A lazy launch costs MLX less than binding it costs us, so the next one skips that.
        repeat = (
            engine.lazy and not (launch.warnings or launch.is_empty) and engine.shortcut(launch)
        )
        if repeat and [*map(id, args)] == [*map(id, launch.inputs)]:
            remember(self._shortcuts, _key(args, options), (engine, repeat))
        return returned(outputs)

    async def run_async(self, /, *args: Any, **options: Any) -> Any:
        """What a call returns, once it is computed, without blocking the event loop."""
        call = self._bind(*args, **options)
        outputs = await call.run_async()
        call.warn_if_invalid(self._told)
        return returned(outputs)

    def with_options(self, **options: Any) -> Self:
        """The same kernel, with these launch options as its defaults. They may be rules."""
        twin = copy.copy(self)
        twin._set_defaults(merged(self._defaults, options))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remembered": {}, "_settled": {}, "_shortcuts": {}, "_judged": ()}

    def check(self, /, *args: Any, **options: Any) -> "Report":
        """Run on the CPU, and report bad accesses, races and divergence, line by line."""
        from workbench.tools.check.report import check

        return check(self._bind(*args, **options | {"device": "cpu"}))

    def verify(self, /, *example: Any, **options: Any) -> "Verification":
        """Check it against ``reference=`` on other sizes, values, float types and layouts.

        It also takes ``assume=``, ``seed=``, ``budget=``, ``rtol=`` and ``atol=``, as `wb.verify`.
        """
        from workbench.tools.verify.verifier import verify_kernel

        return verify_kernel(self, example, options)

    def debug(self, /, *args: Any, thread: Any = None, **options: Any) -> "Trace":
        """Record one thread's steps on the CPU: ``thread=``, or the ``writer=("out", index)``."""
        from workbench.tools.debug.start import debug

        is_input = "writer" in self._parameters(args, merged(self._defaults, options))[len(args) :]
        writer = None if is_input else options.pop("writer", None)
        return debug(self._bind(*args, **options | {"device": "cpu"}), thread, writer)

    def profile(self, /, *args: Any, sample: bool = True, **options: Any) -> "Profile":
        """Run on the CPU, and count each line's memory traffic."""
        from workbench.tools.profile.counts import profile

        return profile(self._bind(*args, **options | {"device": "cpu"}), bool(sample))

    def bench(
        self,
        /,
        *args: Any,
        flops: float | None = None,
        nbytes: float | None = None,
        budget: float | None = None,
        fresh: bool | None = None,
        **options: Any,
    ) -> "Timing":
        """Time the kernel alone, on copies of its arguments."""
        from workbench.tools.bench.timing import bench

        return bench(self._bind(*args, **options), flops, nbytes, budget, fresh)

    def interact(self, /, *args: Any, **options: Any) -> "Interactive":
        """A widget that draws the results again as you move its controls.

        Name scalar inputs, defines or function constants with what `ipywidgets.interact` takes:
        ``gain=(0.0, 2.0)`` is a slider, a list a menu, and a bool a checkbox.
        """
        from workbench.tools.interact.widget import interact

        return interact(self, args, options)

    def tune(self, /, *args: Any, **options: Any) -> "Tuning":
        """Search ``space=`` for the fastest configuration that agrees with ``reference=``."""
        from workbench.tools.tune.tuner import tune

        return tune(self, args, merged(self._defaults, options))


def remember(table: dict[Any, Any], key: Any, value: Any, most: int = _MAX_REMEMBERED) -> Any:
    if len(table) >= most:
        table.clear()
    table[key] = value
    return value


def repeat_key(values: tuple, options: Options, *more: str) -> tuple | None:
    """A time-stepping loop makes one call again and again, with only Buffers and numbers.

    This is equal for such calls, and None for any other.
    """
    kinds = set(map(type, values))
    if kinds.isdisjoint(_RESIDENT) or not kinds <= _REPEATABLE:
        return None
    same = [v._held if type(v) in _RESIDENT else frozen(v) for v in values]
    return None if None in same else (frozen(options), *same, *more)


def _key(args: tuple, options: Options) -> tuple:
    """Equal for calls that differ only in what their MLX arrays hold."""
    kinds = [type(value) is mx.array and (value.dtype, value.shape) for value in args]
    return os.environ.get("WORKBENCH_DEVICE"), frozen(options) if options else None, *kinds
