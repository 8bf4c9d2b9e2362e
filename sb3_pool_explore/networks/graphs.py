"""CUDA graphs: a whole function's kernels, launched by one call."""

import threading
from collections import Counter
from collections.abc import Callable

import torch as th

WARM_UP_CALLS = 3  # cuDNN and the allocator settle before a capture

_one_capture_at_a_time = threading.Lock()


class Graphed:
    """A function of CUDA tensors, captured once for each set of input shapes and then replayed.

    The warm-up calls are real ones and a capture runs nothing, so the function takes effect exactly once per call.
    The result is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., th.Tensor]) -> None:
        self._function = function
        self._calls: Counter[tuple[th.Size, ...]] = Counter()
        self._graphs: dict[tuple[th.Size, ...], tuple[th.cuda.CUDAGraph, list[th.Tensor], th.Tensor]] = {}

    def __call__(self, *inputs: th.Tensor) -> th.Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        self._calls[shapes] += 1
        if self._calls[shapes] <= WARM_UP_CALLS:
            return self._function(*inputs)
        if shapes not in self._graphs:
            self._graphs[shapes] = self._capture([tensor.clone() for tensor in inputs])
        graph, slots, result = self._graphs[shapes]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return result

    def _capture(self, slots: list[th.Tensor]) -> tuple[th.cuda.CUDAGraph, list[th.Tensor], th.Tensor]:
        graph = th.cuda.CUDAGraph()
        # Other threads may be running other models on this GPU, each on its own stream and cuBLAS workspace.
        own = th.cuda.current_stream()
        stream = None if own == th.cuda.default_stream() else own
        with _one_capture_at_a_time, th.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = self._function(*slots)
        return graph, slots, result


def uses_graphs(device: th.device) -> bool:
    return device.type == "cuda"


def graphed_if(wanted: bool, function: Callable[..., th.Tensor]) -> Callable[..., th.Tensor]:
    return Graphed(function) if wanted else function
