"""`python -m shadowplan.sdk.serve module:attribute` serves a provider as a go-plugin.

Terraform and OpenTofu send a client certificate and expect TLS. We answer with a certificate of
our own, but cannot check theirs: grpcio fails on its P-521 key. What keeps other users out is the
socket's folder, which only this user can enter.
"""

import base64
import os
import shutil
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TextIO

import grpc

from shadowplan.errors import InputError, ShadowplanError
from shadowplan.lifecycle.extensions.entries import load_entry
from shadowplan.providers import wire
from shadowplan.providers.surroundings import MAGIC_COOKIE, private_folder
from shadowplan.sdk.plugin import ProviderAdapter
from shadowplan.sdk.provider import Provider

_PROTOCOL = 6
_MAX_CALLS = 512  # Threads start only as needed, and a create may hold one for hours.
_OPTIONS = (("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1))


def main(arguments: list[str]) -> int:
    try:
        _check_caller(arguments)
        handshake = _take_stdout()
        provider = load_entry(arguments[0], "provider")
        if not isinstance(provider, Provider):
            raise InputError(f'"{arguments[0]}" must be a shadowplan.sdk.Provider.')
    except ShadowplanError as error:
        print(error, file=sys.stderr)
        return 1
    _serve(ProviderAdapter(provider), handshake)
    return 0


def _check_caller(arguments: list[str]) -> None:
    if len(arguments) != 1:
        raise InputError("Usage: python -m shadowplan.sdk.serve module:attribute")
    if os.environ.get("TF_PLUGIN_MAGIC_COOKIE") != MAGIC_COOKIE:
        raise InputError("This is a plugin. A shadowplan worker, tofu or terraform must start it.")
    if str(_PROTOCOL) not in os.environ.get("PLUGIN_PROTOCOL_VERSIONS", "6").split(","):
        raise InputError("This provider speaks protocol 6, which needs Terraform 1.0 or later.")


def _take_stdout() -> TextIO:
    """Keep standard output for the handshake, and send all that is printed to standard error."""
    handshake = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return handshake


def _serve(plugin: ProviderAdapter, handshake: TextIO) -> None:
    stopping, parent = threading.Event(), os.getppid()
    # Ctrl-C reaches the whole process group, and it is the caller who decides what to do.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    server = grpc.server(ThreadPoolExecutor(_MAX_CALLS), options=_OPTIONS)
    server.add_generic_rpc_handlers([_provider_service(plugin), _controller_service(stopping)])
    folder = _socket_folder()
    try:
        certificate = _listen(server, f"unix:{folder}/p")
        server.start()
        print(f"1|{_PROTOCOL}|unix|{folder}/p|grpc|{certificate}", file=handshake, flush=True)
        while not stopping.wait(1) and os.getppid() == parent:
            pass
        server.stop(grace=1).wait()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _socket_folder() -> str:
    """Make a folder for the socket, inside the caller's if it names one.

    The caller cleans its own folder up, even after this process is killed.
    """
    given = os.environ.get("PLUGIN_UNIX_SOCKET_DIR")
    return tempfile.mkdtemp(prefix="", dir=given) if given else private_folder()


def _provider_service(plugin: ProviderAdapter) -> grpc.GenericRpcHandler:
    def handler(method: wire.Method) -> "grpc.RpcMethodHandler[bytes, bytes]":
        return grpc.unary_unary_rpc_method_handler(
            lambda data, _: method.response.encode(
                plugin.call(method.name, method.request.decode(data))
            )
        )

    handlers = {name: handler(method) for name, method in wire.methods(_PROTOCOL).items()}
    return grpc.method_handlers_generic_handler(f"tfplugin{_PROTOCOL}.Provider", handlers)


def _controller_service(stopping: threading.Event) -> grpc.GenericRpcHandler:
    def shut_down(_request: bytes, _context: grpc.ServicerContext) -> bytes:
        stopping.set()
        return b""

    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(shut_down)
    return grpc.method_handlers_generic_handler("plugin.GRPCController", {"Shutdown": handler})


def _listen(server: grpc.Server, address: str) -> str:
    """Listen at an address, with TLS if the caller wants it. Return the certificate to announce."""
    if not os.environ.get("PLUGIN_CLIENT_CERT"):
        server.add_insecure_port(address)
        return ""
    from shadowplan.providers.plugin.tls import IDENTITY

    server.add_secure_port(address, grpc.ssl_server_credentials([(IDENTITY.key, IDENTITY.pem)]))
    return base64.b64encode(IDENTITY.der).decode().rstrip("=")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
