"""CUDA graphs: a whole function's kernels, launched by one call. The numbers are those of PyTorch's issues."""

import gc
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch as th

Function = Callable[..., th.Tensor]

WARM_UP_CALLS = 3  # cuDNN and the allocator settle. The last of these calls also captures, and the next one checks.
_TOLERANCE = 0.2  # of a change: far above cuDNN's noise, yet below one step lost in four
_POOLED_STREAMS = 32  # for each device; then torch hands out the same ones again

_lock = threading.Lock()
_owners: "WeakValueDictionary[th.cuda.Stream, Graphs]" = WeakValueDictionary()


def uses_graphs(device: th.device) -> bool:
    return device.type == "cuda"


class _Replay(NamedTuple):
    graph: th.cuda.CUDAGraph
    slots: list[th.Tensor]
    result: th.Tensor
    changes: list[th.Tensor]  # how far one call moved each tensor of the state

    def __call__(self, inputs: Sequence[th.Tensor]) -> th.Tensor:
        _copy(self.slots, inputs)
        self.graph.replay()  # on the device of the capture, whichever is current
        return self.result


class Graphs:
    """Owns a set of graphs and their stream. Where ``working`` is false, functions are simply called.

    :param state: Every tensor that the functions change in place.
    """

    def __init__(self, device: th.device, state: Iterable[th.Tensor]) -> None:
        self.working = uses_graphs(device)
        self._device, self._state = device, [tensor.detach() for tensor in state]
        self._stream: th.cuda.Stream | None = None
        self._calls: Counter[Hashable] = Counter()
        self._replays: dict[Hashable, _Replay] = {}
        self._kept: list[th.cuda.CUDAGraph] = []  # failures too: a dying graph frees its stream's workspace (193402)

    def __len__(self) -> int:
        return len(self._replays)

    def run(self, function: Function, *inputs: th.Tensor) -> th.Tensor:
        """Have the effect of one ``function(*inputs)`` on tensors. The next call may overwrite the result.

        The function must compute its result, draw no random numbers, and take whatever varies from tensors.
        """
        key = (function.__name__, *((tensor.shape, tensor.dtype) for tensor in inputs))
        if self.working and self._calls[key] > WARM_UP_CALLS:
            return self._replays[key](inputs)
        if not self.working or (stream := self._own_stream()) is None:
            return function(*inputs)
        with _in_turn_on(stream):
            if self._calls[key] < WARM_UP_CALLS - 1:
                result = function(*inputs)
            else:
                result = (self._check if key in self._replays else self._capture)(key, function, inputs)
        self._calls[key] += 1
        return result

    def _own_stream(self) -> th.cuda.Stream | None:
        """A stream that no other living owner has, so that no other's death frees its cuBLAS workspace (193402)."""
        if self._stream is None:
            with _lock:
                if len(_owners) >= _POOLED_STREAMS:
                    gc.collect()  # some of them may be garbage
                pool = (th.cuda.Stream(self._device) for _ in range(_POOLED_STREAMS))
                self._stream = next((stream for stream in pool if stream not in _owners), None)
                if self._stream is None:
                    self._give_up("other models hold all of the device's streams")
                else:
                    _owners[self._stream] = self
        return self._stream

    def _capture(self, key: Hashable, function: Function, inputs: Sequence[th.Tensor]) -> th.Tensor:
        before, slots = _clones(self._state), [th.zeros_like(tensor) for tensor in inputs]
        try:
            graph, output = self._record(function, slots)
            output.fill_(th.nan if output.is_floating_point() else -1)  # an empty graph cannot be right by luck
        except Exception as error:
            with suppress(RuntimeError):  # CUDA's generator refuses to work until some capture has ended well
                self._record(lambda: th.zeros(1, device=self._device), [])
            self._give_up(f"the capture of {function.__name__} failed ({error.__context__ or error})")
        finally:
            _copy(self._state, before)  # whatever escaped the capture has really run
        result = function(*inputs)
        if self.working:
            self._replays[key] = _Replay(graph, slots, output, list(map(_distance, self._state, before)))
        return result

    def _record(self, function: Function, slots: list[th.Tensor]) -> tuple[th.cuda.CUDAGraph, th.Tensor]:
        """Not with ``th.cuda.graph``, which leaves its stream current when a capture fails."""
        self._kept.append(graph := th.cuda.CUDAGraph())
        th.cuda.current_stream().synchronize()
        with _lock, ExitStack() as afterwards:
            if gc.isenabled():  # a graph that is collected during a capture ruins it (161037)
                afterwards.callback(gc.enable)
                gc.disable()
            graph.capture_begin(capture_error_mode="thread_local")
            afterwards.callback(graph.capture_end)
            return graph, function(*slots).detach()

    def _check(self, key: Hashable, function: Function, inputs: Sequence[th.Tensor]) -> th.Tensor:
        """Replay, undo, and call the function. A call has passed since the capture, so what that froze is stale."""
        replay, before = self._replays[key], _clones(self._state)
        try:
            replayed = _clones([replay(inputs), *self._state])
        finally:
            _copy(self._state, before)
        result = function(*inputs)
        # The larger of two calls' changes is the yardstick, since the steps of one may cancel in a small tensor.
        sizes = [result.double().norm(), *map(th.maximum, replay.changes, map(_distance, self._state, before))]
        if not all(map(_agree, replayed, [result, *self._state], sizes)):
            self._give_up(f"the graph of {function.__name__} does not do what the function does")
        return result

    def _give_up(self, reason: str) -> None:
        self.working = False
        self._replays.clear()
        warnings.warn(f"Going on without CUDA graphs, correctly but more slowly: {reason}.", stacklevel=2)


@contextmanager
def _in_turn_on(stream: th.cuda.Stream) -> Iterator[None]:
    """Work on a stream and its device (87894), after what the caller has queued and before what it queues next."""
    callers = th.cuda.current_stream(stream.device)
    stream.wait_stream(callers)
    try:
        with th.cuda.device(stream.device), th.cuda.stream(stream):
            yield
    finally:
        callers.wait_stream(stream)


def _clones(tensors: Sequence[th.Tensor]) -> list[th.Tensor]:
    return [tensor.clone() for tensor in tensors]


def _copy(targets: Sequence[th.Tensor], sources: Sequence[th.Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _distance(first: th.Tensor, second: th.Tensor) -> th.Tensor:
    return th.dist(first.double(), second.double())


def _agree(found: th.Tensor, expected: th.Tensor, size: th.Tensor) -> bool:
    rounding = th.finfo(th.float32).eps * expected.double().norm()
    return found.shape == expected.shape and bool(_distance(found, expected) <= _TOLERANCE * size + rounding)
