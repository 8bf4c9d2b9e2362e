import copy
import gc
import io
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from simulated_cuda import POOLED_STREAMS, simulated_cuda
from torch import nn
from torch.nn import functional as F

from sb3_pool_explore.networks.graphs import WARM_UP_CALLS, Graphs

CALLS = WARM_UP_CALLS + 4  # the warm-up, the check and three replays

pytestmark = pytest.mark.filterwarnings("error:Going on without CUDA graphs", "ignore:The CUDA Graph is empty")


class Tally:
    """Adds up its inputs. Small whole numbers keep every result exact."""

    def __init__(self, device):
        self.total, self.matrix = th.zeros(2, 2, device=device), th.ones(2, 2, device=device)
        self.graphs = Graphs(self.total.device, [self.total])
        self.python_calls = 0

    def add(self, values):
        self.python_calls += 1
        return self.total.add_(values) @ self.matrix

    def count(self, function=None, calls=CALLS):
        """Check that each call adds its input to the total exactly once."""
        for number in range(1, calls + 1):
            expected = self.total.cpu() + number
            result = self.graphs.run(function or self.add, th.full_like(self.total, number))
            assert self.total.tolist() == expected.tolist()
            assert result.tolist() == (expected @ th.ones(2, 2)).tolist()
        return self


class Regression:
    """Four steps of Adam a call, on a convolution in half precision, with the learning rate in a tensor."""

    def __init__(self, device):
        th.manual_seed(0)
        self.weights = [(th.randn(shape) / 10).to(device).requires_grad_() for shape in ((8, 4, 3, 3), (1, 288), (1,))]
        self.rate = th.zeros((), device=device)
        self.adam = th.optim.Adam(self.weights, self.rate, fused=True, capturable=True)
        self.train(th.zeros(4, 1, 4, 8, 8, device=device))  # Adam makes its state in its first step
        self.state = [*self.weights, *(tensor for state in self.adam.state.values() for tensor in state.values())]

    def train(self, batches):
        filters, head, bias = self.weights
        for images in batches:
            features = F.conv2d(images.bfloat16(), filters.bfloat16()).relu().flatten(1).float()
            loss = F.mse_loss(F.linear(features, head, bias), images.mean((1, 2, 3))[:, None] + 1)
            for weight, gradient in zip(self.weights, th.autograd.grad(loss, self.weights), strict=True):
                weight.grad = gradient
            self.adam.step()
        return loss.detach()


def capture(function, stream=None):
    """As torch's manual does it."""
    graph = th.cuda.CUDAGraph()
    with th.cuda.graph(graph, stream=stream):
        function()
    return graph


def capturing():
    return th.cuda.is_current_stream_capturing()


def assert_falls_back(tally, function, reason):
    stream, device = th.cuda.current_stream(tally.total.device), th.cuda.current_device()
    with pytest.warns(UserWarning, match=f"without CUDA graphs.*{reason}") as caught:
        tally.count(function).count()
    assert sum("without CUDA graphs" in str(warning.message) for warning in caught) == 1
    assert not tally.graphs.working and len(tally.graphs) == 0
    assert (th.cuda.current_stream(tally.total.device), th.cuda.current_device()) == (stream, device)
    assert gc.isenabled()


def test_each_call_counts_once_and_replays_run_no_python(cuda):
    stream, device = th.cuda.current_stream(cuda), th.cuda.current_device()
    tally = Tally(cuda).count(calls=WARM_UP_CALLS + 1)
    python_calls = tally.python_calls
    assert tally.count().python_calls == python_calls
    assert tally.graphs.working and len(tally.graphs) == 1
    assert (th.cuda.current_stream(cuda), th.cuda.current_device()) == (stream, device)


def test_a_cpu_just_calls_the_function():
    tally = Tally("cpu").count()
    assert tally.python_calls == CALLS and not tally.graphs.working


def test_each_name_shape_and_type_has_its_own_graph(cuda):
    graphs = Graphs(cuda, [])
    for number in range(CALLS):
        for function in (th.neg, th.square):
            for values in (th.arange(2.0), th.arange(3.0), th.arange(3)):
                found = graphs.run(function, values.to(cuda) + number)
                th.testing.assert_close(found.cpu(), function(values + number))
    assert len(graphs) == 6


def test_graphed_training_follows_eager_training_and_its_schedule(cuda):
    eager, graphed = Regression(cuda), Regression(cuda)
    graphs, start = Graphs(cuda, graphed.state), [tensor.detach().clone() for tensor in eager.state]
    for call in range(CALLS):
        batches = th.randn(4, 16, 4, 8, 8, device=cuda)
        for model in (eager, graphed):
            model.rate.fill_(1e-3 / (1 + call))
        th.testing.assert_close(graphs.run(graphed.train, batches), eager.train(batches), rtol=0.02, atol=0)
    assert len(graphs) == 1
    for found, expected, first in zip(graphed.state, eager.state, start, strict=True):
        assert th.dist(found, expected) < 0.02 * th.dist(expected, first)


def test_a_graph_that_differs_by_noise_is_kept(cuda):
    total = th.zeros(2, device=cuda)

    def add(values):
        return total.add_(values + (0.02 if capturing() else 0)).neg()

    graphs = Graphs(cuda, [total])
    for call in range(CALLS):  # at the check, the noise is all of the change
        graphs.run(add, th.full_like(total, call != WARM_UP_CALLS))
    assert len(graphs) == 1


def test_an_owner_and_its_graphs_die_without_the_collector(cuda):
    tally = Tally(cuda).count()
    graphs = weakref.ref(tally.graphs)
    del tally
    assert graphs() is None


# Faults that are planted in the function


@pytest.mark.parametrize(
    "fault",
    [lambda values: values.sum().item(), th.Tensor.cpu, lambda values: th.ones(2).to(values.device)],
    ids=["item", "download", "upload"],
)
def test_a_failed_capture_falls_back_and_leaves_cuda_usable(cuda, fault):
    def add(values):
        result = tally.add(values)
        fault(values)
        return result

    tally, bystander = Tally(cuda), Tally(cuda).count()
    assert_falls_back(tally, add, "capture of add failed")
    assert th.rand(8, device=cuda).std() > 0
    assert len(bystander.count().graphs) == len(Tally(cuda).count().graphs) == 1


def test_a_frozen_python_scalar_falls_back(cuda):
    def scale(values):
        return values * factor

    graphs = Graphs(cuda, [])
    with pytest.warns(UserWarning, match="graph of scale does not do"):
        for factor in [2**call for call in range(CALLS)]:
            assert graphs.run(scale, th.ones(1, device=cuda)).item() == factor


def test_a_baked_in_input_falls_back(cuda):
    graphs = Graphs(cuda, [])
    with pytest.warns(UserWarning, match="does not do"):
        for factor in [2.0] * (CALLS - 1) + [3.0]:  # a scalar on the host, which changes only after the check
            assert graphs.run(th.mul, th.ones(1, device=cuda), th.tensor(factor)).item() == factor


def test_an_empty_graph_falls_back_from_the_untouched_state(simulated):
    def add(values):
        steps.add_(1)
        return tally.add(values)

    tally, steps = Tally("cuda:1"), th.zeros((), device="cuda:1")
    tally.graphs = Graphs(th.device("cuda:0"), [tally.total, steps])  # so the work escapes the capture, and runs
    assert_falls_back(tally, add, "does not do")
    assert steps == CALLS


def test_an_empty_graph_is_not_right_by_luck(simulated):
    graphs = Graphs(th.device("cuda:0"), [])
    with pytest.warns(UserWarning, match="does not do"):
        for _ in range(CALLS):  # the blank slots of the capture have the same answer
            assert graphs.run(th.argmax, th.tensor([1, 0], device="cuda:1")) == 0


def test_a_graph_that_loses_one_step_in_four_of_one_tensor_falls_back(cuda):
    def add(values):
        steps.add_(3 if capturing() else 4)
        return tally.add(values)

    tally, steps = Tally(cuda), th.full((), 1000.0, device=cuda)
    tally.graphs = Graphs(cuda, [tally.total, steps])
    assert_falls_back(tally, add, "does not do")
    assert steps == 1000 + 4 * CALLS


@pytest.mark.parametrize("interrupted_call", [WARM_UP_CALLS, WARM_UP_CALLS + 1, WARM_UP_CALLS + 2])
def test_an_interrupt_around_the_capture_spares_the_other_graphs_and_skips_no_check(cuda, interrupted_call):
    def interrupted(values):
        calls.append(None)
        if len(calls) == interrupted_call:
            raise KeyboardInterrupt
        return values + capturing()

    tally, calls = Tally(cuda).count(), []
    with pytest.raises(KeyboardInterrupt):
        for _ in range(CALLS):
            tally.graphs.run(interrupted, tally.matrix)
    gc.collect()
    assert len(tally.count().graphs) >= 1
    with pytest.warns(UserWarning, match="does not do"):
        for _ in range(CALLS):
            assert tally.graphs.run(interrupted, tally.matrix).equal(tally.matrix)


# Torch's own faults: a naive capture commits each, and Graphs does not


def test_a_naive_capture_on_the_second_device_is_empty(simulated):
    total = th.zeros(1, device="cuda:1")
    graph = capture(lambda: total.add_(1))
    assert total == 1  # the work escaped the capture
    graph.replay()
    assert total == 1
    assert len(Tally("cuda:1").count().graphs) == 1 and simulated.replays == 1 + CALLS - WARM_UP_CALLS


def test_the_collector_ruins_a_naive_capture(simulated):
    def add(values):
        if capturing():
            cycle = [doomed.pop()]
            cycle.append(cycle)
            del cycle
            litter.extend([] for _ in range(2 * gc.get_threshold()[0]))  # enough to wake the collector
        return tally.add(values)

    tally, litter, doomed = Tally("cuda"), [], [Tally("cuda").count() for _ in range(2)]
    assert len(tally.count(add).graphs) == 1
    gc.collect()
    with pytest.raises(RuntimeError, match="a graph was destroyed"):
        capture(lambda: add(tally.matrix))


def test_a_naive_graphs_death_frees_the_workspace_of_another(simulated):
    matrix = th.ones(2, 2, device="cuda")
    first, second = (capture(lambda: matrix @ matrix) for _ in range(2))
    first.replay()
    del second
    with pytest.raises(RuntimeError, match="workspace has been freed"):
        first.replay()


def test_an_owner_outlives_more_owners_than_there_are_streams(cuda):
    survivor = Tally(cuda).count()
    for _ in range(POOLED_STREAMS + 1):
        Tally(cuda).count(calls=WARM_UP_CALLS)
    th.cuda.empty_cache()
    assert len(survivor.count().graphs) == 1


def test_an_owner_without_a_stream_of_its_own_falls_back(simulated):
    owners = [Tally("cuda").count(calls=1) for _ in range(POOLED_STREAMS)]
    assert_falls_back(Tally("cuda"), None, "streams")
    owners[0].cycle = owners[0]
    del owners[0]  # garbage does not count
    assert len(Tally("cuda").count().graphs) == 1


def test_a_naive_capture_that_fails_leaves_its_stream_current_and_the_generator_stuck(simulated):
    with pytest.raises(RuntimeError, match="error during capture"):
        capture(th.cuda.synchronize)
    assert th.cuda.current_stream() != th.cuda.default_stream()
    with pytest.raises(RuntimeError, match="outside graph capture"):
        th.rand(1, device="cuda")


# The simulation itself


@pytest.mark.parametrize("other", ["cpu", "cuda:0"])
@pytest.mark.parametrize("operation", [th.add, th.Tensor.mul_, th.dot, lambda *pair: th.cat(pair)])
def test_mixed_devices_are_refused(simulated, other, operation):
    with pytest.raises(RuntimeError, match="same device"):
        operation(th.ones(2, device="cuda:1"), th.ones(2, device=other))


@pytest.mark.parametrize("convert", [th.Tensor.numpy, np.asarray])
def test_numpy_needs_a_copy_on_the_host(cuda, convert):
    values = th.ones(2, device=cuda)[1:]
    assert convert(values.cpu()).tolist() == [1]
    with pytest.raises(TypeError, match="convert cuda"):
        convert(values)


@pytest.mark.parametrize(
    "fault",
    [
        th.Tensor.tolist,
        th.nonzero,
        lambda values: bool(values[0]),
        lambda values: values.equal(values),
        lambda values: values[values > 0],
        lambda values: values[[0, 1]],
        lambda values: th.tensor(1.0, device="cuda"),
        lambda values: th.as_tensor(np.ones(2), device="cuda"),
        lambda values: values.copy_(th.ones(2), non_blocking=True),
        lambda values: values.copy_(th.ones(2).pin_memory()),
        lambda values: th.cuda.Event().synchronize(),
    ],
)
def test_a_capture_refuses_what_involves_the_host(simulated, fault):
    values = th.ones(2, device="cuda")
    fault(values)
    with pytest.raises(RuntimeError, match="error during capture"):
        capture(lambda: fault(values))


def test_a_capture_does_nothing_and_a_replay_reads_memory_but_not_host_scalars(cuda):
    def add():
        total.add_(pinned.to(cuda, non_blocking=True) * number * scalar)

    total, pinned, number, scalar = th.zeros(1, device=cuda), th.ones(1, pin_memory=True), 2, th.tensor(3.0)
    graph = capture(add, th.cuda.Stream(cuda))
    assert total == 0
    number = 100
    scalar.fill_(100)
    pinned.fill_(5)
    graph.replay()
    assert total == 5 * 2 * 3


def test_copies_files_and_optimisers_keep_the_device(cuda):
    def reloaded(value, **options):
        th.save(value, file := io.BytesIO())
        return th.load(io.BytesIO(file.getvalue()), weights_only=True, **options)

    layer = nn.Linear(2, 1).to(cuda)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin.weight.device == cuda and twin.weight.equal(layer.weight)
    adam = th.optim.Adam(layer.parameters())
    layer(th.ones(2, device=cuda)).sum().backward()
    adam.step()
    assert reloaded(layer.state_dict())["bias"].device == reloaded(th.ones(1), map_location=cuda).device == cuda
    saved = reloaded(adam.state_dict(), map_location="cpu")
    assert saved["state"][0]["exp_avg"].is_cpu
    adam.load_state_dict(saved)
    assert adam.state[layer.weight]["exp_avg"].device == layer.weight.grad.device == cuda


def test_a_device_has_its_own_generator(cuda):
    hosts, state = th.get_rng_state(), th.cuda.get_rng_state(cuda)
    first, second = th.rand(4, device=cuda), th.rand(4, device=cuda)
    th.cuda.set_rng_state(state, cuda)
    assert th.rand(4, device=cuda).tolist() == first.tolist() != second.tolist()
    assert th.get_rng_state().equal(hosts)


def test_graphs_work_in_a_thread(cuda):
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(lambda: len(Tally(cuda).count().graphs)).result() == 1


def test_the_simulation_leaves_torch_as_it_was():
    def snapshot():
        return [dict(vars(owner)) for owner in (th.cuda, th.cuda.graph, th._C, th.serialization, threading.Thread)]

    before = snapshot()
    with pytest.raises(ZeroDivisionError), simulated_cuda():
        values = Tally("cuda:1").count().total
        assert values.is_cuda and snapshot() != before
        raise ZeroDivisionError
    assert snapshot() == before and values.is_cpu
