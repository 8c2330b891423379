"""Keeps arrays alive while a GPU may still read or write them."""

from collections import deque

from ewaldine import _core

_captured_calls: dict[_core.Fence, object] = {}
"""The calls in CUDA graphs. They belong to no plan, since a graph may outlive its plan."""


def _release_destroyed_graphs() -> None:
    for fence in list(_captured_calls):
        if fence.is_complete():
            _captured_calls.pop(fence, None)


class InFlightCalls:
    """References to the arrays of one plan's unfinished calls, oldest first."""

    def __init__(self) -> None:
        self._calls: deque[tuple[_core.Fence, object]] = deque()

    def __del__(self) -> None:
        if self._calls:
            self._calls[-1][0].wait()
        _release_destroyed_graphs()

    def add(self, plan: _core.Plan, call: object) -> None:
        """Holds `call` until the work that `plan` has enqueued so far has ended, or its graph is destroyed."""
        fence = plan.record_fence()
        if fence is None:
            return
        if plan.is_capturing_graph():
            _release_destroyed_graphs()
            _captured_calls[fence] = call
            return
        while self._calls and self._calls[0][0].is_complete():
            self._calls.popleft()
        self._calls.append((fence, call))

    def clear(self) -> None:
        """Call it once the plan's stream is idle."""
        self._calls.clear()
