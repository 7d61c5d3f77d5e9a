"""The models that `collect` runs. The same objects serve `Bundle.answer`."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from pydantic import ConfigDict

from routecert.data.inputs import Reply
from routecert.errors import InputError
from routecert.extras import from_extra
from routecert.ranges import Count, NotNegative, Positive, Whole
from routecert.store.formats import from_plain

_FIELD = re.compile(r"\{(\w[\w .-]*)\}")
_TEMPLATE_TOKENS = 100  # at most, that a chat template adds


class CallFailed(Exception):
    """Its text holds no key."""


@dataclass(frozen=True)
class Chat:
    """A model behind an OpenAI-compatible endpoint.

    Attributes:
        prompt: With `{column}` for each value of a request.
        input_price, output_price: Of a million tokens.
        base_url: By default, OpenAI's.
        api_key_env: The variable that holds the key. The default is OPENAI_API_KEY for OpenAI, and no key is
            sent to any other endpoint.
        extract: A regular expression, whose first group or whole match is the answer.
        logprobs: The confidence is the geometric mean of the tokens' probabilities. Turn it off where the
            endpoint has none.
        retries: After a timeout, a rate limit or a server's error, with the waits that the API asks for.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    model: str
    prompt: str
    input_price: NotNegative
    output_price: NotNegative
    base_url: str | None = None
    api_key_env: str | None = None
    system: str | None = None
    max_tokens: Count = 256
    extract: str | None = None
    logprobs: bool = True
    timeout: Positive = 120
    retries: Whole = 5

    def __post_init__(self) -> None:
        try:
            re.compile(self.extract or "")
        except re.error as error:
            raise InputError(f"extract is no regular expression ({error}). Correct it.") from None

    @property
    def signature(self) -> str:
        """All that shapes an answer. It names no endpoint and no key."""
        shaping = {
            name: getattr(self, name) for name in ("model", "prompt", "system", "max_tokens", "extract")
        }
        return json.dumps({name: own for name, own in shaping.items() if own is not None}, ensure_ascii=False)

    def asked(self, request: Any) -> object:
        return self._messages(request)

    def most_cost(self, request: Any) -> float:
        """A token is at least a byte."""
        size = sum(len(message["content"].encode()) for message in self._messages(request)) + _TEMPLATE_TOKENS
        return self._cost(size, self.max_tokens)

    def check(self) -> None:
        """Refuse a missing key or library before any call."""
        _ = self._client

    def __call__(self, request: Any) -> Reply:
        client, length = (
            self._client,
            {"max_tokens" if self.base_url else "max_completion_tokens": self.max_tokens},
        )
        asked = length | ({"logprobs": True, "top_logprobs": 1} if self.logprobs else {})
        messages = self._messages(request)
        try:
            response = client.chat.completions.create(
                model=self.model, messages=messages, temperature=0, **asked
            )
            choice, usage = response.choices[0], response.usage
        except Exception as error:
            raise CallFailed(f"{type(error).__name__}: {error}".replace(client.api_key, "...")) from None
        text, logs = (
            choice.message.content or "",
            [own.logprob for own in getattr(choice.logprobs, "content", None) or ()],
        )
        if self.logprobs and text.strip() and not logs:
            raise InputError(
                f"The endpoint of {self.model} gives no log-probabilities. Set its `logprobs` to false."
            )
        if self.extract:
            text = (found[min(found.re.groups, 1)] or "") if (found := re.search(self.extract, text)) else ""
        cost = self._cost(usage.prompt_tokens, usage.completion_tokens) if usage else self.most_cost(request)
        return Reply(text.strip(), math.exp(sum(logs) / len(logs)) if logs else None, cost, self.signature)

    @cached_property
    def _client(self) -> Any:
        with from_extra("collect"):
            from openai import OpenAI

        variable = self.api_key_env or (None if self.base_url else "OPENAI_API_KEY")
        if variable and not os.environ.get(variable):
            raise InputError(
                f"The key for {self.model} is not in the environment. "
                "Set the variable that api_key_env names, by default OPENAI_API_KEY."
            )
        key = os.environ[variable] if variable else "no-key-is-sent"
        return OpenAI(api_key=key, base_url=self.base_url, timeout=self.timeout, max_retries=self.retries)

    def _cost(self, n_input: int, n_output: int) -> float:
        return (n_input * self.input_price + n_output * self.output_price) / 1e6

    def _messages(self, request: Any) -> list[dict[str, str]]:
        def value(field: re.Match[str]) -> str:
            if not hasattr(request, "keys"):
                return str(request)
            if field[1] not in request:
                raise InputError(
                    f"The prompt of {self.model} names {field[0]}, and the request has no such column. "
                    "Add it."
                )
            return str(request[field[1]])

        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": _FIELD.sub(value, self.prompt)}]


@dataclass(frozen=True)
class Function:
    """A callable from a request to its answer, (answer, confidence) or (answer, confidence, cost).

    Attributes:
        function: Or its import path.
        cost: Of a call that does not say, and the most that any is taken to cost.
        version: Change it when the function's model or prompt changes, so that a bundle notices.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    function: str | Callable[[Any], Any]
    cost: NotNegative = 0
    version: str | None = None

    @property
    def signature(self) -> str:
        name = getattr(self._callable, "__qualname__", type(self._callable).__name__)
        return json.dumps({"function": name} | ({"version": self.version} if self.version else {}))

    def asked(self, request: Any) -> object:
        return request

    def most_cost(self, request: Any) -> float:
        return self.cost

    def check(self) -> None:
        _ = self._callable

    def __call__(self, request: Any) -> Reply:
        reply = Reply.of(self._callable(request))
        return replace(reply, cost=self.cost if reply.cost is None else reply.cost, signature=self.signature)

    @cached_property
    def _callable(self) -> Any:
        try:
            return resolve_name(self.function) if isinstance(self.function, str) else self.function
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot import {self.function} ({error}). Add its folder to PYTHONPATH."
            ) from None


def load_models(path: str | Path) -> dict[str, Chat | Function]:
    """From YAML that gives, by name, the options of each `Chat` or `Function`."""
    try:
        entries = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path} ({' '.join(str(error).split())}). Correct it.") from None
    if (
        not isinstance(entries, Mapping)
        or not entries
        or not all(isinstance(own, Mapping) for own in entries.values())
    ):
        raise InputError(f"{path} names no models. Give each one's name, and under it its options.")
    models: dict[str, Chat | Function] = {}
    for name, own in entries.items():
        if "api_key" in own:
            raise InputError(
                f"{path} holds the key of {name}. Put it in a variable, and name that in api_key_env."
            )
        try:
            models[str(name)] = from_plain(Function, own) if "function" in own else from_plain(Chat, own)
        except InputError as error:
            raise InputError(f"{path}, model {name}: {error}") from None
    return models
