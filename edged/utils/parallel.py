"""An order-preserving parallel map."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_PENDING_TASKS_PER_WORKER = 3


def map_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in order. Read-ahead is bounded, so memory does not grow with `items`.

    Each worker fetches its own item. A frame is then still in that core's cache when it is used,
    and no producer thread competes for the cores.
    """
    indexed_items, lock = enumerate(items), threading.Lock()

    def process_next_item() -> dict[int, Result]:
        with lock:
            entry = next(indexed_items, None)
        return {entry[0]: function(entry[1])} if entry else {}

    results: dict[int, Result] = {}
    next_index = 0
    with ThreadPoolExecutor(worker_count) as executor:
        pending: deque[Future[dict[int, Result]]] = deque(
            executor.submit(process_next_item)
            for _ in range(_PENDING_TASKS_PER_WORKER * worker_count)
        )
        while pending:
            if completed := pending.popleft().result():
                pending.append(executor.submit(process_next_item))
            results |= completed
            while next_index in results:
                yield results.pop(next_index)
                next_index += 1
