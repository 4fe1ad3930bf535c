"""go-plugin's automatic TLS: each side makes a certificate, and trusts only the other's.

The client's goes in PLUGIN_CLIENT_CERT, and the plugin's in its handshake. grpcio cannot check the
P-521 key that Go's plugins use, and the recorder must read what passes, so TLS ends in a tunnel.
"""

import asyncio
import datetime
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from shadowplan.providers.plugin.frames import EMPTY_SETTINGS, PREFACE

_CHUNK_BYTES = 256 * 1024
_HANDSHAKE_SECONDS = 20.0


class Certificate(NamedTuple):
    key: bytes
    pem: bytes
    der: bytes


def _self_signed() -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Certificate(private, *map(certificate.public_bytes, (Encoding.PEM, Encoding.DER)))


IDENTITY = _self_signed()  # This process's, as a client or as a plugin.


class Tunnel:
    """Takes plaintext at `path`, and passes it on to the holder of `certificate`.

    It connects once at the start, and raises OSError if that fails.
    """

    def __init__(self, path: str, dial: Callable[[], socket.socket], certificate: bytes) -> None:
        self._dial = dial
        self._certificate = certificate
        self._closing: Future[None] = Future()
        listening: Future[None] = Future()
        work = self._run(path, listening)
        threading.Thread(target=asyncio.run, args=[work], name="provider_tls", daemon=True).start()
        listening.result()

    def close(self) -> None:
        self._closing.set_result(None)

    async def _run(self, path: str, listening: Future[None]) -> None:
        try:
            await asyncio.wait_for(self._probe(), _HANDSHAKE_SECONDS)
            server = await asyncio.start_unix_server(self._serve, path)
        except Exception as error:
            listening.set_exception(error)
            return
        listening.set_result(None)
        with closing(server):
            await asyncio.wrap_future(self._closing)

    async def _probe(self) -> None:
        """Wait for a first answer. Under TLS 1.3, nothing else shows that we were accepted."""
        answers, plugin = await self._connect()
        try:
            plugin.write(PREFACE + EMPTY_SETTINGS)
            if not await answers.read(1):
                raise ConnectionError("it hung up")
        finally:
            plugin.transport.abort()

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection(
            sock=self._dial(), ssl=_context(), server_hostname="localhost"
        )
        if writer.get_extra_info("ssl_object").getpeercert(binary_form=True) != self._certificate:
            writer.transport.abort()
            raise ConnectionError("its certificate is not the one that it announced")
        return reader, writer

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with closing(client), suppress(OSError, asyncio.CancelledError):
            answers, plugin = await self._connect()
            await asyncio.gather(_copy(requests, plugin), _copy(answers, client))


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with closing(target), suppress(OSError):
        while data := await source.read(_CHUNK_BYTES):
            target.write(data)
            await target.drain()


@cache
def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE  # The certificate is compared whole instead.
    context.set_alpn_protocols(["h2"])
    with tempfile.NamedTemporaryFile() as file:
        file.write(IDENTITY.key + IDENTITY.pem)
        file.flush()
        context.load_cert_chain(file.name)
    return context
