"""What a request must pass before its body is read."""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Gate:
    """With a token, all but the empty page need it. With none, a request must name this machine."""

    def __init__(self, app: ASGIApp, token: str | None, max_bytes: int) -> None:
        self._app, self._token, self._max_bytes = app, token, max_bytes
        self._too_large = (
            f"The body has more than the limit of {max_bytes:,} bytes. Send fewer cases at a time."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            headers = {"connection": "close"} | ({"www-authenticate": "Bearer"} if refusal[0] == 401 else {})
            return await JSONResponse({"detail": refusal[1]}, refusal[0], headers)(scope, receive, send)
        n_bytes = 0

        async def counted() -> Message:  # a body in chunks states no length
            nonlocal n_bytes
            message = await receive()
            if (n_bytes := n_bytes + len(message.get("body", b""))) > self._max_bytes:
                raise HTTPException(413, self._too_large)
            return message

        await self._app(scope, counted, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, host = Headers(scope=scope), ""
        if self._token and scope["path"] != "/":
            if not hmac.compare_digest(
                headers.get("authorization", "").encode("latin-1"), f"Bearer {self._token}".encode()
            ):
                return 401, "Send the server's token, as `Authorization: Bearer TOKEN`."
        elif not self._token:
            with suppress(ValueError):
                host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
            if not is_local(host):  # or a page from elsewhere could reach it, under a name that points here
                return 403, "This server answers only as localhost. Give it a token to use another name."
        if int(headers.get("content-length", 0)) > self._max_bytes:
            return 413, self._too_large
        # A form on another site can post any other type.
        if (
            scope["method"] == "POST"
            and headers.get("content-type", "").partition(";")[0].strip() != "application/json"
        ):
            return 415, "Send JSON, with `Content-Type: application/json`."
        return None
