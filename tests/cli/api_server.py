"""As much of Kubernetes as the command line uses, in front of a real operator with TLS. e2e/ has the real one."""

import asyncio
import base64
from contextlib import suppress
from datetime import UTC, datetime

import yaml
from aiohttp import ClientSession, web

from perdure_operator.api import tunnel
from perdure_operator.api.permits import Finding
from perdure_operator.api.tls import Tls
from perdure_operator.controllers.access.certificates import issue, new_ca
from perdure_operator.engine.errors import Unauthenticated
from perdure_operator.history.callers import Caller, Right

RIGHTS = {
    "perdure-start": frozenset({Right.START}),
    "perdure-edit": frozenset(Right) - {Right.OPERATE},
    "perdure-view": frozenset({Right.VIEW}),
}


def tls_for(name):
    return Tls(name, issue(new_ca(now := datetime.now(UTC)), [name], now))


class ApiServer:
    def __init__(self):
        self.tls, self.operator_tls = tls_for("kubernetes"), tls_for("perdure.system.svc")
        self.published_ca = self.operator_tls.certificate.ca
        self.operator_port = None
        self.port = None
        self.is_installed = True
        self.users = {"editor": "perdure-edit", "viewer": "perdure-view", "stranger": None}  # By their tokens.
        self.application = web.Application(middlewares=[self._authenticate])
        self.application.add_routes(
            [
                web.get("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/perdure", self._binding),
                web.get("/api/v1/namespaces/system/configmaps/perdure-ca", self._ca),
                web.post("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", self._token),
                web.get("/api/v1/namespaces/system/services/https:perdure:http/proxy/tunnel", self._proxy),
            ]
        )

    def kubeconfig(self, **user):
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "tls-server-name": "kubernetes",
            "certificate-authority-data": base64.b64encode(self.tls.certificate.ca).decode(),
        }
        return {
            "current-context": "prod",
            "contexts": [{"name": "prod", "context": {"cluster": "c", "user": "u", "namespace": "shop"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }

    def sign_in(self, path, **user):
        path.write_text(yaml.dump(self.kubeconfig(**user)))

    async def review(self, token, scope):
        """As the operator's authority."""
        if token not in RIGHTS:
            raise Unauthenticated("Kubernetes does not know this token.")
        return Finding(Caller(token, RIGHTS[token]))

    @web.middleware
    async def _authenticate(self, request, handler):
        if (token := request.headers.get("Authorization", "").removeprefix("Bearer ")) not in self.users:
            return web.json_response({"message": "Unauthorized"}, status=401)
        return await handler(request.clone(remote=token))

    async def _binding(self, request):
        return web.json_response({"subjects": [{"namespace": "system"}]}, status=200 if self.is_installed else 403)

    async def _ca(self, request):
        return web.json_response({"data": {"ca.crt": self.published_ca.decode()}})

    async def _token(self, request):
        assert (await request.json())["spec"]["audiences"] == ["perdure"]
        account = self.users[request.remote]
        is_allowed = request.match_info == {"namespace": "shop", "name": account}
        return web.json_response({"status": {"token": account}}, status=201 if is_allowed else 403)

    async def _proxy(self, request):
        if self.operator_port is None:
            raise web.HTTPServiceUnavailable
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async with ClientSession() as session:
            url = f"https://127.0.0.1:{self.operator_port}{tunnel.PATH}"
            async with session.ws_connect(url, ssl=False) as onward:
                await asyncio.gather(_copy(socket, onward), _copy(onward, socket))
        return socket


async def _copy(source, target):
    with suppress(ConnectionError):
        async for message in source:
            await target.send_bytes(message.data)
    await target.close()
