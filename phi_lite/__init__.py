"""A kernel registry and dispatcher for Python arrays, with fast selection and indexing ops."""

from phi_lite_registry.catalog import discovery as _plugins
from phi_lite_registry.catalog import namespaces as _namespaces
from phi_lite_registry.catalog import table as _table
from phi_lite_registry.catalog.options import options
from phi_lite_registry.catalog.registration import (
    define_op,
    register_adapter,
    register_backend,
    register_kernel,
    sandbox,
)
from phi_lite_registry.dispatch.explanation import Explanation, explain, kernels
from phi_lite_registry.dispatch.inputs.placement import place_of, to_numpy, to_tensor, warm_up
from phi_lite_registry.model.errors import (
    BackendUnavailableError,
    DeviceError,
    FallbackWarning,
    InvalidArgumentError,
    KernelNotFoundError,
    OutOfMemoryError,
    OutOfRangeError,
    PhiError,
    RegistrationError,
    VerificationError,
)
from phi_lite_registry.model.kernel import Kernel
from phi_lite_registry.model.place import Place
from phi_lite_registry.model.schema import ArraySpec
from phi_lite_registry.plugin.adapter import Adapter
from phi_lite_registry.plugin.backend import Backend, Context
from phi_lite_registry.trace.events import Event
from phi_lite_registry.trace.tracing import Trace, trace
from phi_lite_registry.tuning.session import Tuning, tune

from ._ipython import load_ipython_extension as load_ipython_extension
from ._ipython import unload_ipython_extension as unload_ipython_extension
from ._ops.edges import gather_dot, gather_reduce, segment_softmax
from ._ops.entry import public_run as run
from ._ops.gather import gather_nd, scatter_nd
from ._ops.mask import masked_scatter, masked_select, masked_select_static
from ._ops.nonzero import count_nonzero, nonzero, where_index, where_index_static
from ._ops.rows import boolean_mask, boolean_scatter, compress
from ._ops.take import segment_reduce, take
from ._ops.unique import unique
from ._ops.where import where, where_grad
from ._torch.aten.acceleration import Acceleration, accelerate
from ._torch.device import torch_device
from ._torch.export import register_torch_ops

__version__ = "0.1.0"

__all__ = [
    "Acceleration",
    "Adapter",
    "ArraySpec",
    "Backend",
    "BackendUnavailableError",
    "Context",
    "DeviceError",
    "Event",
    "Explanation",
    "FallbackWarning",
    "InvalidArgumentError",
    "Kernel",
    "KernelNotFoundError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "PhiError",
    "Place",
    "RegistrationError",
    "Trace",
    "Tuning",
    "VerificationError",
    "accelerate",
    "boolean_mask",
    "boolean_scatter",
    "compress",
    "count_nonzero",
    "define_op",
    "explain",
    "gather_dot",
    "gather_nd",
    "gather_reduce",
    "kernels",
    "masked_scatter",
    "masked_select",
    "masked_select_static",
    "nonzero",
    "options",
    "place_of",
    "register_adapter",
    "register_backend",
    "register_kernel",
    "register_torch_ops",
    "run",
    "sandbox",
    "scatter_nd",
    "segment_reduce",
    "segment_softmax",
    "take",
    "to_numpy",
    "to_tensor",
    "torch_device",
    "trace",
    "tune",
    "unique",
    "warm_up",
    "where",
    "where_grad",
    "where_index",
    "where_index_static",
]

# Public classes and functions show and pickle under this name, so that internals stay free to move,
# and so that a process which unpickles one imports the whole package.
for _name in __all__:
    globals()[_name].__module__ = __name__
    if _name in _table.functions:
        _table.functions[_name] = globals()[_name]

_namespaces.modules["aten"] = "phi_lite._torch.aten_namespace"
_plugins.set_builtins(
    {
        "cpu": "phi_lite_cpu",
        "cuda": "phi_lite_cuda",
        "xpu": "phi_lite_xpu",
        "dask": "phi_lite_dask",
        "adapters": "phi_lite._built_in_adapters",
    }
)
