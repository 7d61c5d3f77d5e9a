"""Getting a live case's sources by calling for them, as the plan buys them."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from routecert.costs import exact
from routecert.data.inputs import Reply, check_signature
from routecert.deploy.single_case import SingleCase
from routecert.deploy.steps import Acquire, Answer, Decline, Fallback
from routecert.errors import InputError
from routecert.task import Source

Ask = Callable[[Any], Any]
Ending = Answer | Decline | Fallback
# It yields the calls to make, and is sent what each returned or raised.
Walk = Generator[list[Ask], list[Any], Ending]


@dataclass(frozen=True)
class Calling:
    case: SingleCase
    request: Any
    callables: Mapping[str, Ask]
    timeout: float | None
    fallback: str | Ask | None

    def run(self) -> Ending:
        walk, results = self._walk(), None
        try:
            while True:
                results = list(map(self._call, walk.send(results)))  # type: ignore[arg-type]
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def run_async(self) -> Ending:
        walk, results = self._walk(), None
        try:
            while True:
                results = await asyncio.gather(*map(self._call_async, walk.send(results)))  # type: ignore[arg-type]
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _walk(self) -> Walk:
        self._check()
        task, got = self.case.task, dict[str, Any]()
        source_of, route = dict(zip(task.names, task.sources, strict=True)), list[tuple[str, ...]]()
        while isinstance(step := self.case.step(got), Acquire):
            called = [name for name in step.sources if name in self.callables]
            got |= {name: self._given(source_of[name]) for name in step.sources if name not in called}
            results = yield [self.callables[name] for name in called]
            taken = {name: _taken(source_of[name], own) for name, own in zip(called, results, strict=True)}
            got |= {name: own for name, own in taken.items() if not isinstance(own, Exception)}
            route += filter(None, [tuple(name for name in step.sources if not source_of[name].mandatory)])
            if failed := [f"{name} failed: {_cause(own)}" for name, own in taken.items() if name not in got]:
                spent = exact(sum(_price(source_of[name], own) for name, own in got.items()))
                step = Decline(task.pattern_name(task.pattern_of(got)), tuple(route), spent, failed[0])
                break
        if isinstance(step, Answer) or self.fallback is None:
            return step
        if callable(self.fallback):
            (result,), cost = (yield [self.fallback]), 0.0
        elif self.fallback in got:
            result, cost = got[self.fallback], 0.0
        else:
            result = _taken(source_of[self.fallback], (yield [self.callables[self.fallback]])[0])
            cost = _price(source_of[self.fallback], result)
        if isinstance(result, Exception):
            return replace(step, reason=f"{step.reason}. The fallback failed too: {_cause(result)}")
        answer = result.answer if isinstance(result, Reply) else result
        return Fallback(step.pattern, step.route, exact(step.cost + cost), answer, step.reason)

    def _check(self) -> None:
        """Before anything is paid for."""
        task = self.case.task
        task.pattern_of(self.callables)
        menu = [*getattr(self.case.bundle.policy, "menu", [task.full_pattern]), task.mandatory_pattern]
        for index, source in enumerate(task.sources):
            if source.name in self.callables:
                check_signature(source, getattr(self.callables[source.name], "signature", None))
            elif source.format.call and any(pattern >> index & 1 for pattern in menu):
                raise InputError(
                    f"The plan may call {source.name!r}, and there is no callable for it. Give one."
                )
        if isinstance(self.fallback, str) and self.fallback not in self.callables:
            raise InputError(
                f"The fallback {self.fallback!r} is none of the callables. Name one, or give one."
            )

    def _given(self, source: Source) -> object:
        request, columns, raw = self.request, source.column_names, source.as_read.format.raw
        if hasattr(request, "keys") and (source.name in request or all(name in request for name in columns)):
            is_whole = not all(name in request for name in columns)
            return request[source.name] if is_whole else {name: request[name] for name in columns}
        if raw and len(columns) == 1 and not hasattr(request, "keys"):
            return request
        raise InputError(
            f"The plan needs {source.name!r}. Give the request {', '.join(columns[:9])}, or a callable."
        )

    def _call(self, ask: Ask) -> Any:
        if _is_async(ask):
            raise InputError("A callable is async. Use `await bundle.answer_async(...)`.")
        try:
            return ask(self.request) if self.timeout is None else self._in_a_thread(ask).result(self.timeout)
        except Exception as error:
            return error

    async def _call_async(self, ask: Ask) -> Any:
        try:
            async with asyncio.timeout(self.timeout):
                result = (
                    ask(self.request) if _is_async(ask) else await asyncio.wrap_future(self._in_a_thread(ask))
                )
                return await result if inspect.isawaitable(result) else result
        except Exception as error:
            return error

    def _in_a_thread(self, ask: Ask) -> "Future[Any]":
        """One of its own, as a call that hangs would block a pool, and the program's exit."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        threading.Thread(target=partial(_fulfil, future, ask, self.request), daemon=True).start()
        return future


def _fulfil(future: "Future[Any]", ask: Ask, request: Any) -> None:
    try:
        future.set_result(ask(request))
    except Exception as error:
        future.set_exception(error)


def _is_async(ask: Ask) -> bool:
    return inspect.iscoroutinefunction(ask) or inspect.iscoroutinefunction(type(ask).__call__)


def _taken(source: Source, result: Any) -> Any:
    """A reply that cannot be used counts as a failed call."""
    if isinstance(result, Exception) or not (call := source.format.call):
        return result
    try:
        reply = Reply.of(result, source)
    except InputError as error:
        return error
    lacks = call.confidence and reply.text and reply.confidence is None
    return InputError("it gave no confidence, and was certified with one") if lacks else reply


def _price(source: Source, result: Any) -> float:
    call = source.format.call
    return (
        result.cost
        if call and call.price and isinstance(result, Reply) and result.cost is not None
        else source.cost
    )


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())[:300]
    return "it timed out" if isinstance(error, TimeoutError) else f"{type(error).__name__}: {text}"
