"""Two simulated CUDA devices that can fail as real ones do. The numbers are those of PyTorch's issues.

A device tensor is a CPU tensor whose storage is tagged with a device. A function mode keeps the tags and refuses what
CUDA refuses. During a capture a dispatch mode records the operations, which a replay runs again on the same storage.

Every operation finishes at once, so a missing wait between streams or after a ``non_blocking`` copy goes unseen. So do
CUDA's own kernels and rounding, memory running out, and autograd's choice of streams. Threads that start under the
simulation share it, and spawned processes do not.
"""

import itertools
import re
import threading
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from unittest.mock import patch

import torch as th
import torch._dynamo  # optimisers import it late, and it must not keep the stand-ins that it would then find
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU = th.device("cpu")
DEVICES = (th.device("cuda:0"), th.device("cuda:1"))
POOLED_STREAMS = 32
MEMORY = 2**30

_DEVICE_QUESTIONS = {
    "device": lambda device: device,
    "is_cuda": lambda device: device != CPU,
    "is_cpu": lambda device: device == CPU,
    "get_device": lambda device: -1 if device == CPU else device.index,
}
_BLIND_TO_DEVICES = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__", "set_", "view_as", "expand_as"}
_HOST_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__repr__", "__format__"}
_RANDOM = re.compile(r"rand|normal_?$|uniform|bernoulli|multinomial|dropout|exponential")
_CUBLAS = re.compile(r"aten::(mm|bmm|addmm|baddbmm|mv|addmv|dot)\b")

_machine = None  # the simulation in progress


class Machine:
    """What the driver and torch keep for the whole process."""

    def __init__(self):
        self.default_streams = {device: Stream.make(device) for device in DEVICES}
        self.pools = {
            device: itertools.cycle([Stream.make(device) for _ in range(POOLED_STREAMS)]) for device in DEVICES
        }
        self.generators = {device: th.Generator().manual_seed(th.initial_seed()) for device in DEVICES}
        self.stuck_generators = set()  # the devices on which a capture began and none has ended well since
        self.thread = ThreadState()
        self.replays = 0


class ThreadState(threading.local):
    def __init__(self):
        self.device, self.streams = DEVICES[0], {}
        self.capture = None
        self.launching = None  # the name of the call in progress, if it goes to the capturing stream


def _resolve(device):
    """The full name of a device. None and a bare ``cuda`` are the current one."""
    device = th.device("cuda", device) if isinstance(device, int) else th.device(device or "cuda")
    if device.type != "cuda":
        return CPU if device.type == "cpu" else device
    if device.index is not None and device not in DEVICES:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return _machine.thread.device if device.index is None else device


def _device_of(tensor):
    return getattr(tensor.untyped_storage(), "simulated_device", CPU)


def _is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "simulated_pin")


def _pinned(tensor):
    tensor.untyped_storage().simulated_pin = True
    return tensor


def _placed(result, device):
    if device.type == "cuda":
        for tensor in _tensors([result]):
            tensor.untyped_storage().simulated_device = device
    return result


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, th.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _mapped(function, value):
    if isinstance(value, th.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    return type(value)(_mapped(function, item) for item in value) if type(value) in (list, tuple) else value


def _common_device(name, tensors):
    devices = {_device_of(tensor) for tensor in tensors}
    if len(devices) > 1:  # a scalar on the host may take part, unless it is what changes
        changed = tensors[0] if name.endswith("_") and not name.endswith("__") else None
        devices = {_device_of(t) for t in tensors if t.ndim or t is changed or _device_of(t) != CPU}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {sorted(map(str, devices))}")
    return devices.pop() if devices else CPU


def _forbid_in_capture(what):
    if capture := _machine.thread.capture:
        capture.ruined_by = what
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing: {what}")


@contextmanager
def _drawing_from(device):
    """Let the host's generator stand in for the device's."""
    generator, hosts = _machine.generators[device], th.get_rng_state()
    th.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(th.get_rng_state())
        th.set_rng_state(hosts)


def _launch(device, name, function, args, kwargs):
    """Run a call on the device's current stream. A capture sees only what goes to its own stream (87894)."""
    thread = _machine.thread
    if device.type == "cuda" and thread.capture and _current_stream(device) is thread.capture.stream:
        thread.launching = name
        try:
            return function(*args, **kwargs)
        finally:
            thread.launching = None
    if device.type == "cuda" and _is_random(name):
        if device in _machine.stuck_generators:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly")
        with _drawing_from(device):
            return function(*args, **kwargs)
    return function(*args, **kwargs)


def _carrier(source, target, host_tensor, non_blocking):
    """The device whose stream carries a copy. Only an asynchronous copy of pinned memory can be captured."""
    if (source == CPU) != (target == CPU) and not (non_blocking and _is_pinned(host_tensor)):
        _forbid_in_capture("a pageable or blocking copy")
    return source if target == CPU else target


@cache
def _is_random(name):
    return bool(_RANDOM.search(name))


class Placement(TorchFunctionMode):
    """Keeps track of where each tensor is. A method named ``on_x`` handles torch's ``x``."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            name = getattr(function.__self__, "__name__", name)
            if name not in _DEVICE_QUESTIONS:
                return _placed(function(*args), _device_of(args[0])) if name == "grad" else function(*args)
        if name in _DEVICE_QUESTIONS and args and isinstance(args[0], th.Tensor):
            return _DEVICE_QUESTIONS[name](_device_of(args[0]))
        if name in _BLIND_TO_DEVICES or function is th.device:
            return function(*args, **kwargs)
        if handler := getattr(self, f"on_{name.strip('_')}", None):
            return handler(function, *args, **kwargs)
        return self.compute(function, args, kwargs)

    def compute(self, function, args, kwargs):
        name, device = function.__name__, None
        if kwargs.get("device") is not None and (asked := _resolve(kwargs["device"])).type != "meta":
            device, kwargs = asked, kwargs | {"device": CPU}
        if kwargs.get("pin_memory"):
            return _pinned(function(*args, **kwargs | {"pin_memory": False}))
        device = device or _common_device(name, _tensors((*args, *kwargs.values())))
        if device != CPU and _machine.thread.capture:
            if name in _HOST_READS:
                _forbid_in_capture(f"{name} waits for the device")
            # A scalar on the host reaches a kernel by value, as a Python number does.
            args, kwargs = _mapped(lambda t: t.clone() if _device_of(t) == CPU else t, (args, kwargs))
        return _placed(_launch(device, name, function, args, kwargs), device)

    def on_to(self, function, tensor, *args, **kwargs):
        source = target = _device_of(tensor)
        if args and isinstance(args[0], th.Tensor):
            target, args = _device_of(args[0]), (args[0].dtype, *args[1:])
        elif args and isinstance(args[0], str | int | th.device):
            target, args = _resolve(args[0]), (CPU, *args[1:])
        elif kwargs.get("device") is not None:
            target, kwargs = _resolve(kwargs["device"]), kwargs | {"device": CPU}
        non_blocking = kwargs.get("non_blocking") or any(arg is True for arg in args)
        carrier = _carrier(source, target, tensor, non_blocking)
        kwargs = kwargs if source == target else kwargs | {"copy": True}
        return _placed(_launch(carrier, "to", th.Tensor.to, (tensor, *args), kwargs), target)

    def on_cpu(self, function, tensor, **kwargs):
        return self.on_to(function, tensor, CPU, **kwargs)

    def on_cuda(self, function, tensor, device=None, non_blocking=False):
        return self.on_to(function, tensor, _resolve(device), non_blocking=non_blocking)

    def on_type_as(self, function, tensor, other):
        return self.on_to(function, tensor, other)

    def on_copy(self, function, target, source, non_blocking=False):
        devices = _device_of(source), _device_of(target)
        carrier = _carrier(*devices, source if devices[0] == CPU else target, non_blocking)
        return _launch(carrier, "copy_", function, (target, source), {})

    def on_as_tensor(self, function, data, dtype=None, device=None, **kwargs):
        source = _device_of(data) if isinstance(data, th.Tensor) else CPU
        tensor = _placed(_launch(source, "tensor", function, (data,), kwargs | {"dtype": dtype}), source)
        return tensor if device is None else self.on_to(function, tensor, device)

    def on_tensor(self, function, data, *, pin_memory=False, requires_grad=False, **kwargs):
        tensor = self.on_as_tensor(function, data, **kwargs).detach().requires_grad_(requires_grad)
        return _pinned(tensor) if pin_memory else tensor

    def on_new_tensor(self, function, tensor, data, **kwargs):
        return self.on_tensor(th.tensor, data, **{"dtype": tensor.dtype, "device": _device_of(tensor)} | kwargs)

    def on_getitem(self, function, tensor, index, *value):
        """Indices may come from the host, and so may a value that is assigned to a slice."""
        device, parts = _device_of(tensor), index if isinstance(index, tuple) else (index,)
        if any(_device_of(part) not in (CPU, device) for part in _tensors(parts)):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
        if device != CPU and any(not isinstance(part, th.Tensor) or _device_of(part) == CPU for part in arrays):
            _forbid_in_capture("a pageable copy of indices")
        if value and isinstance(source := value[0], th.Tensor):
            if not arrays:
                device = _carrier(_device_of(source), device, source, non_blocking=False)
            elif source.ndim:
                _common_device("index_put_", [tensor, source])
        return _placed(_launch(device, "index", function, (tensor, index, *value), {}), device)

    on_setitem = on_getitem

    def on_numpy(self, function, tensor, *args, **kwargs):
        if kwargs.get("force"):
            tensor = self.on_cpu(function, tensor)
        if (device := _device_of(tensor)) != CPU:
            raise TypeError(f"can't convert {device} device type tensor to numpy. Use Tensor.cpu() first.")
        return function(tensor, *args, **kwargs)

    on_array = on_numpy

    def on_pin_memory(self, function, tensor):
        if _device_of(tensor) != CPU:
            raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
        return tensor if _is_pinned(tensor) else _pinned(tensor.clone())

    def on_is_pinned(self, function, tensor):
        return _is_pinned(tensor)

    def on_record_stream(self, function, tensor, stream):
        pass


class Capture(TorchDispatchMode):
    """Records operations. It has to run them to learn their outputs, so it undoes them at the end."""

    def __init__(self, stream):
        super().__init__()
        self.stream, self.ruined_by = stream, None
        self.operations, self.uses_cublas = [], False
        self._made, self._overwritten, self._host_generator = {}, {}, th.get_rng_state()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, call = kwargs or {}, _machine.thread.launching
        if call is None or operation.is_view or th.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        if _needs_values_on_host(operation, args) and call != "one_hot":  # which checks its classes only on a CPU
            _forbid_in_capture(f"{operation.name()} waits for the device")
        for tensor in _written_by(operation, args, kwargs):
            storage = tensor.untyped_storage()
            if id(storage) not in self._made and id(storage) not in self._overwritten:
                self._overwritten[id(storage)] = storage, _bytes(storage).clone()
        result = operation(*args, **kwargs)
        old = [tensor.untyped_storage() for tensor in _tensors((*args, *kwargs.values()))]
        outputs = {i: t.detach() for i, t in enumerate(_tensors([result])) if t.untyped_storage() not in old}
        self._made |= {id(tensor.untyped_storage()): tensor.untyped_storage() for tensor in outputs.values()}
        # Aliases, since a graph holds addresses: it does not follow a tensor that is given other data.
        self.operations.append((operation, *_mapped(th.Tensor.detach, (args, kwargs)), outputs))
        self.uses_cublas |= bool(_CUBLAS.match(operation.name()))
        return result

    def undo(self):
        th.set_rng_state(self._host_generator)
        for storage, content in self._overwritten.values():
            _bytes(storage).copy_(content)
        for storage in self._made.values():
            _bytes(storage).fill_(0x7F)  # nothing has been computed yet
        self._made, self._overwritten = {}, {}

    def replay(self):
        with th.no_grad(), _drawing_from(self.stream.device):
            for operation, args, kwargs, outputs in self.operations:
                results = _tensors([operation(*args, **kwargs)])
                for position, output in outputs.items():
                    output.copy_(results[position])


def _bytes(storage):
    return th.empty(0, dtype=th.uint8).set_(storage)


def _needs_values_on_host(operation, args):
    if operation is th.ops.aten.index.Tensor:
        return any(index.dtype == th.bool for index in _tensors(args[1]))
    return th.Tag.data_dependent_output in operation.tags or th.Tag.dynamic_output_shape in operation.tags


def _written_by(operation, args, kwargs):
    if operation is th.ops.aten.native_batch_norm.default:  # its schema hides that it moves the running statistics
        return _tensors(args[3:5])
    arguments = operation._schema.arguments
    values = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    return _tensors(values.get(a.name) for a in arguments if a.alias_info and a.alias_info.is_write)


class CUDAGraph:
    def __init__(self):
        self._machine, self._capture, self._workspace = _machine, None, None

    def capture_begin(self, pool=None, capture_error_mode="global", **options):
        _forbid_in_capture("a second capture")
        stream = _current_stream()
        if stream is _machine.default_streams[stream.device]:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        _machine.stuck_generators.add(stream.device)
        _machine.thread.capture = Capture(stream).__enter__()

    def capture_end(self):
        capture, _machine.thread.capture = _machine.thread.capture, None
        capture.__exit__(None, None, None)
        with th._C.DisableTorchFunction():
            capture.undo()
        if capture.ruined_by:
            raise RuntimeError(f"CUDA error: operation failed due to an error during capture: {capture.ruined_by}")
        _machine.stuck_generators.discard(capture.stream.device)
        self._capture, self._workspace = capture, capture.stream.workspace
        if not capture.operations:
            warnings.warn("The CUDA Graph is empty. It may have been captured on the wrong device.", stacklevel=2)

    def replay(self):
        _forbid_in_capture("a replay")
        if self._capture is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture")
        if self._capture.uses_cublas and self._workspace is not self._capture.stream.workspace:
            raise RuntimeError("CUDA error: an illegal memory access: the graph's cuBLAS workspace has been freed")
        _machine.replays += 1
        with th._C.DisableTorchFunction():
            self._capture.replay()

    def reset(self):
        if self._capture:
            self._capture.stream.workspace = object()  # though other graphs of this stream still use it (193402)
            if under_way := self._machine.thread.capture:
                under_way.ruined_by = "a graph was destroyed"  # (161037)
        self._capture = None

    __del__ = reset


class Stream:
    def __new__(cls, device=None, priority=0):
        return next(_machine.pools[_resolve(device)])

    @classmethod
    def make(cls, device):
        stream = object.__new__(cls)
        stream.device, stream.workspace = device, object()
        return stream

    def synchronize(self):
        _synchronize()

    def wait_stream(self, stream):
        pass

    def wait_event(self, event):
        pass

    def record_event(self, event=None):
        return event or Event()


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        pass

    def record(self, stream=None):
        pass

    wait = record

    def synchronize(self):
        _synchronize()

    def query(self):
        _synchronize()
        return True


def _synchronize(device=None):
    _forbid_in_capture("a synchronisation")


def _current_stream(device=None):
    device = _resolve(device)
    return _machine.thread.streams.get(device) or _machine.default_streams[device]


def _set_stream(stream):
    _machine.thread.device, _machine.thread.streams[stream.device] = stream.device, stream


def _exchange_device(device):
    previous = _machine.thread.device
    if device != -1:
        _machine.thread.device = _resolve(device)
    return previous.index


def _generator(device="cuda"):
    return _machine.generators[_resolve(device)]


# Torch's own `graph`, `stream` and `device` contexts run on top of these.
_TORCH_CUDA = {
    "CUDAGraph": CUDAGraph,
    "Event": Event,
    "Stream": Stream,
    "is_available": lambda: True,
    "is_bf16_supported": lambda including_emulation=True: True,
    "device_count": lambda: len(DEVICES),
    "get_device_name": lambda device=None: "Simulated GPU",
    "mem_get_info": lambda device=None: (MEMORY, MEMORY),
    "synchronize": _synchronize,
    "current_device": lambda: _machine.thread.device.index,
    "set_device": _exchange_device,
    "_exchange_device": _exchange_device,
    "_maybe_exchange_device": _exchange_device,
    "current_stream": _current_stream,
    "default_stream": lambda device=None: _machine.default_streams[_resolve(device)],
    "set_stream": _set_stream,
    "is_current_stream_capturing": lambda: getattr(_machine.thread.capture, "stream", None) is _current_stream(),
    "manual_seed": lambda seed: _generator().manual_seed(seed),
    "manual_seed_all": lambda seed: [_generator(device).manual_seed(seed) for device in DEVICES],
    "get_rng_state": lambda device="cuda": _generator(device).get_state(),
    "set_rng_state": lambda state, device="cuda": _generator(device).set_state(_on_host(state)),
}


def _on_host(state):
    if _device_of(state) != CPU:
        raise TypeError("RNG state must be a torch.ByteTensor")
    return state


def _saved_location(storage):
    return str(storage.simulated_device) if hasattr(storage, "simulated_device") else None


def _restore_location(storage, location):
    if not location.startswith("cuda"):
        return None
    storage.simulated_device = _resolve(location)
    return storage


def _replacements():
    run_thread, group = threading.Thread.run, th._C._group_tensors_by_device_and_dtype

    def run_simulated(thread):
        with Placement():
            run_thread(thread)

    def group_by_simulated_device(*args):
        return {(_device_of(found[0][0][0]), dtype): found for (_, dtype), found in group(*args).items()}

    locations = [(0, _saved_location, _restore_location), *th.serialization._package_registry]
    return [
        patch.multiple(th.cuda, **_TORCH_CUDA),
        patch.object(th.cuda.graph, "default_capture_stream", None),
        patch.object(th._C, "_host_emptyCache", nullcontext, create=True),
        patch.object(th._C, "_group_tensors_by_device_and_dtype", group_by_simulated_device),
        patch.object(th.serialization, "_package_registry", locations),
        patch.object(threading.Thread, "run", run_simulated),
    ]


@contextmanager
def simulated_cuda():
    """Give torch the devices ``cuda:0`` and ``cuda:1``. Yields the machine, whose ``replays`` counts graph launches."""
    global _machine
    outer, _machine = _machine, Machine()
    try:
        with ExitStack() as stack:
            for replacement in _replacements():
                stack.enter_context(replacement)
            if outer is None:
                stack.enter_context(Placement())
            yield _machine
    finally:
        _machine = outer
