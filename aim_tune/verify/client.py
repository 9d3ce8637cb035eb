"""A chat server, through OpenAI's own client. It follows no redirect, and uses no proxy and no OPENAI_ variable."""

import base64
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import openai

from aim_tune.data import Media, media_bytes
from aim_tune.text import printable
from analytic.errors import InputError

_SENT_HEADERS = ("host", "accept", "content-type", "content-length")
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
    answer_tokens: int | None = None
    retries: int = 0


def media_part(media: Media) -> dict[str, Any]:
    """The file as it is, since resizing and sampling are among the things to check."""
    data, mime_type = media_bytes(media)
    url = f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
    return {"type": f"{media.kind}_url", f"{media.kind}_url": {"url": url}}


class Server:
    def __init__(self, url: str, timeout_s: float, key_variable: str, option: str) -> None:
        """`timeout_s` is for one request, up to the end of its answer. `option` is the argument that gave the URL."""
        key = os.environ.get(key_variable, "").strip()
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        # Neither message repeats the URL or the key, since either may hold a secret.
        if not is_valid or parts.username is not None or parts.query or parts.fragment:
            raise InputError(
                f"`{option}` must look like http://127.0.0.1:8000, with no password or query. "
                f"A key goes in {key_variable}."
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{key_variable} holds a line break or another character that no header can carry.")
        self.url, self.timeout_s, self._key = url, timeout_s, key
        self._key_variable, self._option = key_variable, option
        self._sent = threading.local()
        """When this thread last sent a request, and how often the client had tried it before."""
        self.root = url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        http = openai.DefaultHttpxClient(trust_env=False, follow_redirects=False, event_hooks={"request": [self._sign]})
        self._client = openai.OpenAI(api_key="unused", base_url=f"{self.root}/v1", timeout=timeout_s, http_client=http)

    def close(self) -> None:
        """Requests that are still waiting for their turn are never sent."""
        self._client.close()

    def models(self) -> list[dict[str, Any]]:
        with self._explained():
            models = json.loads(self._client.get("models", cast_to=str))["data"]
            return [{"id": str(model["id"]), "owned_by": model.get("owned_by")} for model in models]

    def complete(self, model: str, messages: Any, **options: Any) -> Reply:
        with self._explained():
            body = {"model": model, "messages": messages, **options}
            reply = json.loads(self._client.post("chat/completions", body=body, cast_to=str))
            text = self._shown(reply["choices"][0]["message"].get("content") or "")
            return Reply(text, int(reply["usage"]["prompt_tokens"]), reply.get("system_fingerprint") or "")

    def stream(self, model: str, messages: Any, **options: Any) -> Reply:
        text, reasoning, fingerprint, first_ms, cut = "", "", "", None, False
        usage: Any = None
        body: Any = dict(model=model, messages=messages, stream=True, stream_options={"include_usage": True})
        with self._explained(), self._client.chat.completions.create(**body, extra_body=options) as chunks:
            for chunk in chunks:
                elapsed_s = time.perf_counter() - self._sent.at
                if elapsed_s > self.timeout_s:  # the client's own time-out only bounds each wait
                    raise TimeoutError
                for choice in chunk.choices or ():
                    delta = choice.delta.to_dict() if choice.delta else {}
                    text += str(delta.get("content") or "")
                    reasoning += str(delta.get("reasoning_content") or delta.get("reasoning") or "")
                    cut = cut or choice.finish_reason == "length"
                    # The first chunk names only the role, and some servers send it before the model has run.
                    if first_ms is None and (text or reasoning or choice.finish_reason):
                        first_ms = 1000 * elapsed_s
                usage, fingerprint = chunk.usage or usage, chunk.system_fingerprint or fingerprint
            return Reply(
                text=self._shown(_as_written(reasoning, text)),
                prompt_tokens=int(usage.prompt_tokens),
                fingerprint=self._shown(fingerprint),
                first_token_ms=first_ms,
                cut=cut,
                answer_tokens=usage.completion_tokens and int(usage.completion_tokens),
                retries=self._sent.retries,
            )

    def _sign(self, request: Any) -> None:
        """The client adds headers from OPENAI_ variables, which are meant for another service."""
        self._sent.at = time.perf_counter()
        self._sent.retries = int(request.headers.get("x-stainless-retry-count", 0))
        for name in set(request.headers) - set(_SENT_HEADERS):
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _shown(self, text: str) -> str:
        """Some servers quote the key back."""
        return text.replace(self._key, "[key]") if self._key else text

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, openai.APITimeoutError):
            raise InputError(f"{self.url} took over {self.timeout_s:g} s for a request. Raise `timeout`.") from None
        except openai.APIError as error:
            said = printable(self._shown(str(error.__cause__ or error.body or error))[:_SHOWN_CHARACTERS])
            if isinstance(error, openai.APIConnectionError):
                raise InputError(f"Cannot talk to {self.url}: {said}. Is the server up?") from None
            status = getattr(error, "status_code", 500)  # an error in the middle of a stream has none
            hint = f" Put its key in {self._key_variable}." if status in (401, 403) else ""
            if status // 100 == 3:
                hint = f" Redirects are not followed: give the final `{self._option}`."
            raise Refused(f"{self.url} answered {status}: {said}{hint}", status) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.url} does not answer as an OpenAI chat server with token counts does ({type(error).__name__})."
            ) from None


def _as_written(reasoning: str, answer: str) -> str:
    """A server may send reasoning apart from the answer. The tuner keeps the two together, as the model wrote them."""
    if not reasoning:
        return answer
    return f"<think>{reasoning}</think>{answer}" if answer else f"<think>{reasoning}"
