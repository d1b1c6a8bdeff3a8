"""The public names. Editors read this file, and `lazy_loader` loads each when it is first used."""

from .calls.buffer import Buffer as Buffer
from .calls.texture import Texture as Texture
from .core.textures import Sampler as Sampler
from .emulation import emulate as emulate
from .emulation.verify import verify as verify
from .engines import default_device as default_device
from .engines import devices as devices
from .engines.base import Device as Device
from .errors import CaptureError as CaptureError
from .errors import CompileError as CompileError
from .errors import KernelFault as KernelFault
from .errors import LaunchError as LaunchError
from .errors import WorkbenchError as WorkbenchError
from .errors import WorkbenchWarning as WorkbenchWarning
from .kernels.body import kernel as kernel
from .kernels.file import compile as compile
from .monitor.holders import holders as holders
from .monitor.memory import memory as memory
from .tools.bench.cells import bench as bench
from .tools.bench.compare import compare as compare
from .tools.lint import lint as lint
from .tools.reference import matches as matches
from .tools.tune.result import load_tuning as load_tuning
from .tracing.recording import capture as capture
from .tracing.store import captures as captures
from .ui.dashboard.widget import dashboard as dashboard
from .ui.extension import load_ipython_extension as load_ipython_extension
from .ui.extension import unload_ipython_extension as unload_ipython_extension
from .ui.views.pictures import show as show

__version__: str
