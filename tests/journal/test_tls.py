import datetime
import ipaddress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kombu import Connection
from kombu.exceptions import OperationalError

from shadowplan.errors import InfrastructureError
from shadowplan.journal.connection import connect
from shadowplan.journal.failures import reaching
from shadowplan_workers.broker_options import broker_options
from tests.support.ports import free_port
from tests.support.redis_server import RedisServer
from tests.support.servers import SERVERS


def write_certificate(folder, address):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    day, names = datetime.timedelta(days=1), [x509.IPAddress(ipaddress.ip_address(address))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path = folder / f"{address}.pem"
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return path


@pytest.fixture(scope="module", params=SERVERS)
def tls(request, tmp_path_factory):
    """Gives the URL of a server whose certificate names that address, and the certificate."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    first = write_certificate(folder, "127.0.0.1")
    options = ("--tls-port", port, "--tls-auth-clients", "no")
    files = ("--tls-cert-file", first, "--tls-key-file", first)
    with RedisServer(folder, *options, *files, **SERVERS[request.param]) as server:

        def serve(address):
            path = str(write_certificate(folder, address))
            server.client.config_set("tls-cert-file", path, "tls-key-file", path)
            return f"rediss://127.0.0.1:{port}/0", path

        yield serve


def journal_answers(url):
    try:
        with reaching(url):
            return connect(url).ping()
    except InfrastructureError as error:
        assert "certificate" in str(error)
        return False


def broker_answers(url):
    try:
        options = broker_options(url)
        with Connection(options["broker_url"], ssl=options["broker_use_ssl"]) as connection:
            return connection.ensure_connection(max_retries=0).default_channel.client.ping()
    except OperationalError as error:
        assert "CERTIFICATE_VERIFY_FAILED" in str(error)
        return False


@pytest.mark.parametrize("answers", [journal_answers, broker_answers])
def test_a_tls_url_trusts_only_a_known_certificate_for_that_very_host(tls, answers):
    url, certificate = tls("127.0.0.1")
    assert not answers(url)
    assert answers(f"{url}?ssl_ca_certs={certificate}")

    url, certificate = tls("127.0.0.2")
    assert not answers(f"{url}?ssl_ca_certs={certificate}")
