"""Sends a body to MLX, and what MLX cannot run to Metal's own API."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import mlx.core as mx

from workbench.core.arguments import Storage
from workbench.core.launch import DEVICE_LIMITS, Constants, Launch, Parameter, Source
from workbench.core.members import DataType
from workbench.core.spelling import spelt
from workbench.core.textures import TextureLayout
from workbench.engines.base import Device, Engine, Staged, Usage
from workbench.engines.metal import lazy
from workbench.engines.metal.ioreg import Registry
from workbench.errors import LaunchError, WorkbenchWarning

if TYPE_CHECKING:
    from workbench.engines.metal.direct import DirectRoute


class MetalEngine(Engine):
    """Modules that need PyObjC are imported where they are used: it is slow to import."""

    lazy = True

    def __init__(self) -> None:
        self._registry = Registry()
        self._lazy = lazy.LazyRoute()
        self._direct: DirectRoute | None = None
        self._starting = threading.Lock()
        info = dict(mx.device_info(mx.DeviceType.gpu)) | DEVICE_LIMITS
        if cores := self._registry.number("gpu-core-count"):
            info["cores"] = cores
        self.device = Device("metal", str(info["device_name"]), int(info["memory_size"]), info)

    def kernels(self, source: Source) -> tuple[str, ...]:
        from workbench.engines.metal import pipelines

        return pipelines.kernels(source)

    def parameters(self, source: Source, entry: str, constants: Constants) -> tuple[Parameter, ...]:
        from workbench.engines.metal import pipelines

        return pipelines.signature(source, entry, constants).parameters

    def layout(self, source: Source, entry: str, constants: Constants, name: str) -> DataType:
        from workbench.engines.metal import pipelines

        return pipelines.signature(source, entry, constants).layouts[name]

    def prepare(self, launch: Launch) -> Mapping[str, Any]:
        is_direct = launch.hot or lazy.obstacle(launch)  # One that is hot is about to be staged.
        return self._route().prepare(launch) if is_direct else lazy.prepare(launch)

    def run(self, launch: Launch) -> list[mx.array]:
        if launch.timeout is not None:
            message = f"a Mac's GPU cannot be stopped, so {spelt('timeout=')} has no effect on it."
            warnings.warn(message, WorkbenchWarning, stacklevel=4)
        if not (obstacle := lazy.obstacle(launch)):
            return self._lazy.run(launch)
        if (inputs := launch.inputs) and lazy.is_traced(inputs):
            raise LaunchError(
                f"{launch.name} runs outside MLX's graph, because {obstacle}. So mx.compile,"
                " mx.vmap and mx.grad cannot trace it. Call it outside them."
            )
        return self._route().run(launch)

    def invalid(self, source: Source, entry: str) -> tuple[()]:
        return ()

    def why_eager(self, launch: Launch) -> str:
        return lazy.obstacle(launch)

    def slowdowns(self) -> tuple[str, ...]:
        if os.environ.get("MTL_CAPTURE_ENABLED") != "1":
            return ()
        return (
            "Metal's capture layer is on (MTL_CAPTURE_ENABLED=1), and slows every launch. For"
            " times to quote, start with `workbench lab --no-capture`.",
        )

    def nan_advice(self, launch: Launch) -> str:
        return lazy.nan_advice(launch)

    def shortcut(self, launch: Launch) -> Callable[[Sequence[mx.array]], list[mx.array]] | None:
        """Repeats a launch that has run, on inputs of the same types and shapes. It is silent."""
        return self._lazy.shortcut(launch)

    def stage(self, launch: Launch) -> Staged:
        """Bodies too: MLX has no GPU clock, and overlaps launches, which flatters small ones."""
        return self._route().stage(launch)

    def allocate(self, nbytes: int) -> Storage:
        return self._route().allocate(nbytes)

    def allocate_texture(self, layout: TextureLayout) -> Storage:
        return self._route().allocate_texture(layout)

    def synchronize(self) -> None:
        """Lazy launches are MLX's to wait for, on the thread that made them."""
        if self._direct:
            self._direct.queue.wait()

    def usage(self) -> Usage:
        return self._direct.usage() if self._direct else Usage()

    def telemetry(self) -> Mapping[str, float]:
        """For the whole GPU, with other programs' work."""
        found: dict[str, float] = {}
        if (percent := self._registry.number("Device Utilization %")) is not None:
            found["load"] = min(percent / 100, 1.0)
        if (used := self._registry.number("In use system memory")) is not None:
            found["memory_used"] = used
        return found

    def clear_cache(self) -> None:
        if self._direct:
            self._direct.clear_cache()

    def _route(self) -> "DirectRoute":
        with self._starting:
            if self._direct is None:
                from workbench.engines.metal.direct import DirectRoute

                self._direct = DirectRoute()
            return self._direct
