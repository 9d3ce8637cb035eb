"""A small OpenAI chat client. It stands on http.client, which follows no redirect and uses no proxy."""

import base64
import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from aim_tune.data import Media, media_bytes
from aim_tune.text import printable
from analytic.errors import InputError

KEY_VARIABLE = "AIM_TUNE_API_KEY"
_MAX_REPLY_BYTES = 2**24
_SHOWN_CHARACTERS = 300


class Refused(InputError):
    """The server answered, but with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Reply:
    text: str
    prompt_tokens: int
    fingerprint: str
    first_token_ms: float | None = None
    cut: bool = False


def media_part(media: Media) -> dict[str, Any]:
    """The file as it is, since resizing and sampling are among the things to check."""
    data, mime_type = media_bytes(media)
    url = f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
    return {"type": f"{media.kind}_url", f"{media.kind}_url": {"url": url}}


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    timeout_s: float
    """For one request, from sending it to the end of its answer."""
    key: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        # Neither message repeats the URL or the key, since either may hold a secret.
        if not is_valid or parts.username is not None or parts.query or parts.fragment:
            raise InputError(
                f"--url must look like http://127.0.0.1:8000, with no password or query. A key goes in {KEY_VARIABLE}."
            )
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a line break or another character that no header can carry.")

    def models(self) -> list[dict[str, Any]]:
        with self._exchange("models", None) as lines:
            return [
                {"owned_by": None, **model, "id": str(model["id"])} for model in json.loads(b"".join(lines))["data"]
            ]

    def complete(self, body: dict[str, Any]) -> Reply:
        with self._exchange("chat/completions", json.dumps(body).encode()) as lines:
            reply = json.loads(b"".join(lines))
            text = reply["choices"][0]["message"].get("content") or ""
            return Reply(self.shown(text), int(reply["usage"]["prompt_tokens"]), reply.get("system_fingerprint") or "")

    def stream(self, body: dict[str, Any]) -> Reply:
        payload = json.dumps(body | {"stream": True, "stream_options": {"include_usage": True}}).encode()
        text, usage, fingerprint, first_ms, start = "", dict[str, int](), "", None, time.perf_counter()
        cut = False
        with self._exchange("chat/completions", payload) as lines:
            for line in lines:
                if not line.startswith(b"data:") or line[5:].strip() == b"[DONE]":
                    continue
                chunk = json.loads(line[5:])
                if "error" in chunk:
                    raise Refused(f"{self.url} failed a request: {self._excerpt(str(chunk['error']))}", 500)
                for choice in chunk.get("choices") or ():
                    # The first chunk names only the role, and some servers send it before the model has run.
                    if (piece := choice["delta"].get("content") or "") or choice.get("finish_reason"):
                        first_ms = first_ms or 1000 * (time.perf_counter() - start)
                    text, cut = text + piece, cut or choice.get("finish_reason") == "length"
                usage, fingerprint = chunk.get("usage") or usage, chunk.get("system_fingerprint") or fingerprint
            return Reply(self.shown(text), int(usage["prompt_tokens"]), self.shown(fingerprint), first_ms, cut)

    def shown(self, text: str) -> str:
        """Some servers quote the key back."""
        return text.replace(self.key, "[key]") if self.key else text

    def _excerpt(self, text: str) -> str:
        return printable(self.shown(text)[:_SHOWN_CHARACTERS])

    @contextmanager
    def _exchange(self, path: str, payload: bytes | None) -> Iterator[Iterator[bytes]]:
        parts, deadline = urlsplit(self.url), time.monotonic() + self.timeout_s
        root = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        try:
            with closing(kind(parts.netloc, timeout=self.timeout_s)) as connection:
                connection.request("GET" if payload is None else "POST", f"{root}/v1/{path}", payload, headers)
                with connection.getresponse() as response:
                    lines = _lines(response, deadline)
                    if (status := response.status) != 200:
                        said = self._excerpt(b"".join(lines).decode(errors="replace"))
                        hint = f" Put its key in {KEY_VARIABLE}." if status in (401, 403) else ""
                        hint = " Redirects are not followed: give the final --url." if status // 100 == 3 else hint
                        raise Refused(f"{self.url} answered {status}: {said}{hint}", status)
                    yield lines
        except InputError:
            raise
        except TimeoutError:
            raise InputError(f"{self.url} took over {self.timeout_s:g} s for a request. Raise --timeout.") from None
        except (OSError, HTTPException) as error:
            raise InputError(f"Cannot talk to {self.url}: {self._excerpt(str(error))}. Is the server up?") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.url} does not answer as an OpenAI chat server with token counts does ({type(error).__name__})."
            ) from None


def _lines(response: HTTPResponse, deadline: float) -> Iterator[bytes]:
    """The socket's time-out bounds each wait. The deadline ends a reply that keeps trickling."""
    rest, size = b"", 0
    while block := response.read1():
        if time.monotonic() > deadline:
            raise TimeoutError
        if (size := size + len(block)) > _MAX_REPLY_BYTES:
            raise ValueError("too long")
        *whole, rest = (rest + block).split(b"\n")
        yield from whole
    yield rest
