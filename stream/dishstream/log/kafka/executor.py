"""Lets an event loop run blocking calls on the thread that is waiting for that loop."""

import asyncio
import concurrent.futures
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any


class CallerThreadExecutor:
    """Runs submitted calls in `serve_until`.

    Once a call raises, `failure` holds the exception, and that call and all later ones return None.
    """

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        future = asyncio.get_running_loop().create_future()
        self._calls.put((partial(function, *args), future))
        return await future

    def serve_until(self, completion: concurrent.futures.Future[Any]) -> None:
        completion.add_done_callback(lambda _: self._calls.put(None))
        while call := self._calls.get():
            function, future = call
            value = None
            try:
                if not (self.failure or completion.done()):
                    value = function()
            except BaseException as error:
                self.failure = error
            if not completion.done():
                future.get_loop().call_soon_threadsafe(_set_result_if_pending, future, value)


def _set_result_if_pending(future: asyncio.Future[Any], value: Any) -> None:
    if not future.done():
        future.set_result(value)
