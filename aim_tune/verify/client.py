"""A chat server, through OpenAI's own client. It follows no redirect, and uses no proxy and no OPENAI_ variable."""

import base64
import json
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

KEY_VARIABLE = "AIM_TUNE_API_KEY"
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


def media_part(media: Media) -> dict[str, Any]:
    """The file as it is, since resizing and sampling are among the things to check."""
    data, mime_type = media_bytes(media)
    url = f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
    return {"type": f"{media.kind}_url", f"{media.kind}_url": {"url": url}}


class Server:
    def __init__(self, url: str, timeout_s: float, key: str = "") -> None:
        """`timeout_s` is for one request, from sending it to the end of its answer."""
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        # Neither message repeats the URL or the key, since either may hold a secret.
        if not is_valid or parts.username is not None or parts.query or parts.fragment:
            raise InputError(
                f"`url` must look like http://127.0.0.1:8000, with no password or query. A key goes in {KEY_VARIABLE}."
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a line break or another character that no header can carry.")
        self.url, self.timeout_s, self._key = url, timeout_s, key
        self._sent = threading.local()
        """When this thread last sent a request. One that is refused as busy is sent again."""
        root = url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        http = openai.DefaultHttpxClient(trust_env=False, follow_redirects=False, event_hooks={"request": [self._sign]})
        self._client = openai.OpenAI(api_key="unused", base_url=f"{root}/v1", timeout=timeout_s, http_client=http)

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
        text, fingerprint, first_ms, cut = "", "", None, False
        usage: Any = None
        with self._explained():
            for chunk in self._client.chat.completions.create(
                model=model, messages=messages, stream=True, stream_options={"include_usage": True}, extra_body=options
            ):
                elapsed_s = time.perf_counter() - self._sent.at
                if elapsed_s > self.timeout_s:  # the client's own time-out only bounds each wait
                    raise TimeoutError
                for choice in chunk.choices or ():
                    delta = choice.delta.to_dict() if choice.delta else {}
                    # The first chunk names only the role, and some servers send it before the model has run.
                    if choice.finish_reason or any(map(delta.get, ("content", "reasoning_content", "reasoning"))):
                        first_ms = first_ms or 1000 * elapsed_s
                    text, cut = text + str(delta.get("content") or ""), cut or choice.finish_reason == "length"
                usage, fingerprint = chunk.usage or usage, chunk.system_fingerprint or fingerprint
            return Reply(self._shown(text), int(usage.prompt_tokens), self._shown(fingerprint), first_ms, cut)

    def _sign(self, request: Any) -> None:
        """The client adds headers from OPENAI_ variables, which are meant for another service."""
        self._sent.at = time.perf_counter()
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
            hint = f" Put its key in {KEY_VARIABLE}." if status in (401, 403) else ""
            hint = " Redirects are not followed: give the final `url`." if status // 100 == 3 else hint
            raise Refused(f"{self.url} answered {status}: {said}{hint}", status) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.url} does not answer as an OpenAI chat server with token counts does ({type(error).__name__})."
            ) from None
