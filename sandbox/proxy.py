"""The way out of a session that has no network: a proxy in the server, to the allowed hosts.

Even with none allowed, package managers are sent here. They then fail at once, and the name that
they wanted is known, whatever becomes of their output and exit code.
"""

import asyncio
import re
import socket

from sandbox.paths import read_small
from sandbox.policy import Policy

_OWN_LOCALHOST = "localhost,127.0.0.1,::1,0.0.0.0"
_MAX_CONNECTIONS = 512
_RETRIES = (
    "npm_config_fetch_retries", "pnpm_config_fetch_retries", "CARGO_NET_RETRY", "UV_HTTP_RETRIES",
    "YARN_HTTP_RETRY",
)  # fmt: skip


class Proxy:
    def __init__(self, policy: Policy, users: set[int], refused: set[str]) -> None:
        """Serves only `users`, and adds to `refused` the name of each host that it refuses."""
        self._policy, self._users, self._refused = policy, users, refused
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._server = self._server or await asyncio.start_server(
            self._accept, sock=self._listener, start_serving=False
        )
        await self._server.start_serving()  # a cancel in here must not lose the server

    def close(self) -> None:
        (self._server or self._listener).close()
        for connection in self._connections:
            connection.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from sandbox.proxy_request import serve  # most sessions never connect

        if len(self._connections) >= _MAX_CONNECTIONS:
            return writer.transport.abort()
        task = asyncio.create_task(
            serve((reader, writer), self._users, self._policy, self._refused)
        )
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    def variables(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self.port}"
        found = {
            "npm_config_https_proxy": url,
            "npm_config_noproxy": _OWN_LOCALHOST,
            "YARN_HTTPS_PROXY": url,
            "CARGO_HTTP_PROXY": url,
            # Nobody asked for these requests, so their refusal would be a false alarm.
            "npm_config_update_notifier": "false",
            "npm_config_audit": "false",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        return found | (_for_all_programs(url) if self._policy.hosts else _to_fail_at_once(url))

    def java_options(self) -> list[str]:
        if not self._policy.hosts:
            return []
        settings = {"Host": "127.0.0.1", "Port": self.port}
        return [
            *(f"-Dhttp.proxy{name}={value}" for name, value in settings.items()),
            *(f"-Dhttps.proxy{name}={value}" for name, value in settings.items()),
            "-Daether.connector.http.useSystemProperties=true",  # Maven, from 3.9
        ]


def _for_all_programs(url: str) -> dict[str, str]:
    found = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": _OWN_LOCALHOST}
    return found | {name.lower(): value for name, value in found.items()}


def _to_fail_at_once(url: str) -> dict[str, str]:
    """Not HTTP_PROXY, which would change what a project's tests see."""
    found = dict.fromkeys(_RETRIES, "0") | {"PIP_RETRIES": "1", "pnpm_config_https_proxy": url}
    # pip would use a proxy for localhost too, so only its default index is replaced.
    if not re.search(r"(?m)^index[-_]url", read_small("/etc/pip.conf")):
        found["PIP_INDEX_URL"] = f"{url}/pypi.org/simple"
    return found
