"""The routes of one stock `vllm serve`. All calls belong on the network thread."""

import asyncio
from typing import Any

import openai

from sopo.config import SamplerConfig, server_root
from sopo.core.addresses import is_local
from sopo.core.errors import SopoError
from sopo.core.files import JsonObject
from sopo.core.keys import describe, read_key
from sopo.core.openai_client import openai_client
from sopo.core.outage import ServerDown

NO_TAG = "default"  # the weight version of a server that has just started
_PULSE = 30.0  # seconds


class VllmClient:
    def __init__(self, url: str, config: SamplerConfig) -> None:
        self.url, self._variable = server_root(url), config.api_key_env
        self._key = read_key(config.api_key_env)
        self._http = openai_client(
            self.url,
            self._key,
            headers={},
            timeout=config.timeout,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not is_local(url)),
        )

    async def models(self) -> list[JsonObject]:
        return list((await self._call("/v1/models"))["data"])

    async def settings(self) -> JsonObject | None:
        """Returns the server's settings, or None if it cannot say, as when its environment has no pip."""
        try:
            return dict(await self._call("/server_info?config_format=json"))
        except ServerDown:
            raise
        except SopoError:
            return None

    async def tag(self) -> str:
        """Returns the tag of the weights that the server has."""
        return str((await self._call("/weight_info"))["weight_version"])

    async def set_tag(self, tag: str) -> None:
        await self._call("/update_weight_version", {"new_version": tag})

    async def complete(self, body: JsonObject) -> JsonObject:
        reply = dict(await self._call("/v1/completions", body))
        reason = reply["choices"][0]["finish_reason"]
        if reason not in ("stop", "length"):
            raise ServerDown(f"{self.url} ended a request with `{reason}`")
        return reply

    async def load_weights(self, path: str) -> None:
        """Has the server load a folder. Requests in flight wait, and go on under the new weights."""
        await self._call("/pause?mode=keep", {})
        reload = {"method": "reload_weights", "kwargs": {"weights_path": path}}
        try:
            await self._call("/collective_rpc", reload)
        except SopoError as error:  # it stays paused, since a failed reload leaves it without weights
            raise type(error)(f"{error}. It must be able to read {path}") from None
        reset = await self._call("/reset_prefix_cache?reset_running_requests=true", {})
        if not reset["success"]:
            raise SopoError(f"{self.url} could not reset its prefix cache, which holds the old weights' keys")
        await self._call("/resume", {})

    async def load_adapter(self, name: str, path: str) -> None:
        await self._call("/v1/load_lora_adapter", {"lora_name": name, "lora_path": path})

    async def unload_adapter(self, name: str) -> None:
        await self._call("/v1/unload_lora_adapter", {"lora_name": name})

    async def _call(self, route: str, body: JsonObject | None = None) -> Any:
        """Makes a call, and checks the server's health meanwhile: a frozen one breaks no connection."""
        call = asyncio.ensure_future(self._send(route, body))
        try:
            while True:
                done, _ = await asyncio.wait([call], timeout=_PULSE)
                if done:
                    return call.result()
                await self._check_health()
        finally:
            call.cancel()

    async def _check_health(self) -> None:
        try:
            await self._http.get("/health", cast_to=object, options={"max_retries": 1, "timeout": _PULSE})
        except openai.APIError as error:
            raise ServerDown(describe(self.url, error, self._key)) from None

    async def _send(self, route: str, body: JsonObject | None) -> Any:
        try:
            if body is None:
                # Once more, since the server closes a connection that is idle or has had an error.
                return await self._http.get(route, cast_to=object, options={"max_retries": 1})
            return await self._http.post(route, cast_to=object, body=body)
        except openai.APIConnectionError as error:
            raise ServerDown(describe(self.url, error, self._key)) from None
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise SopoError(f"{self.url} answered {error.status_code}; check {self._variable}") from None
        except openai.APIStatusError as error:
            message = describe(self.url + route, error, self._key)
            if error.status_code == 404 and not route.startswith("/v1"):
                message += "; it must be `vllm serve`, started with VLLM_SERVER_DEV_MODE=1"
            if error.status_code >= 500:
                await self._check_health()  # from a healthy server, the error is the request's own
            raise SopoError(message) from None
