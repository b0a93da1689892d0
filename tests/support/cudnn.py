"""cuDNN's two calls on the CPU, by torch's own recurrent functions. Like cuDNN, they read only the flat buffer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

FUNCTIONS = [torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru]


def _views(buffer, weights):
    return [buffer.as_strided(each.shape, each.stride(), each.storage_offset()) for each in weights]


def _run(x, weights, hx, cx, mode, bidirectional, batch_sizes):
    assert (cx is not None) == (mode == 2) and len(weights) == 4 * (1 + bidirectional)
    assert all(each.is_contiguous() for each in weights)
    state = hx if cx is None else [hx, cx]
    return FUNCTIONS[mode](x, torch.tensor(batch_sizes), state, weights, True, 1, 0.0, True, bidirectional)[0]


def _forward(x, weights, stride, buffer, hx, cx, mode, size, projected, layers, first, drop, train, both, sizes, _):
    BUFFERS.append(buffer)
    output = _run(x, _views(buffer, weights), hx, cx, mode, both, sizes)
    reserve = torch.ones(7 * len(x) if train else 0, dtype=torch.uint8)
    return output, torch.empty_like(hx), torch.empty_like(hx), reserve, buffer.clone()


def _backward(x, weights, stride, buffer, hx, cx, output, gradient, _hy, _cy, mode, *settings):
    *_, train, both, sizes, _, reserve, _ = settings
    assert train and len(reserve) == 7 * len(x) and reserve.all()
    reserve.zero_()

    def differentiate():
        given = [each.detach().clone().requires_grad_() for each in (x, *_views(buffer, weights))]
        return torch.autograd.grad(_run(given[0], given[1:], hx, cx, mode, both, sizes), given, gradient)

    # Inside an operator, autograd is off for this thread.
    with ThreadPoolExecutor(1) as thread:
        to_x, *to_weights = thread.submit(differentiate).result()
    return to_x, torch.empty_like(hx), torch.empty_like(hx), to_weights


BUFFERS = []


@contextmanager
def cudnn_on_the_cpu():
    """Gives a list of the weight buffer of each forward call."""
    library = torch.library.Library("aten", "IMPL")
    library.impl("_cudnn_rnn", _forward, "CPU")
    library.impl("_cudnn_rnn_backward", _backward, "CPU")
    BUFFERS.clear()
    try:
        yield BUFFERS
    finally:
        library._destroy()
