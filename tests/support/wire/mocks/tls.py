"""A certificate for 127.0.0.1, made for this run, since Google's SDK dials only `wss://`."""

import functools
import ipaddress
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def certificate():
    """The file that a client is to trust, as its `SSL_CERT_FILE`."""
    return str(Path(_folder().name, "certificate.pem"))


def server():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate(), Path(_folder().name, "key.pem"))
    return context


@functools.cache
def _folder():
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    valid = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    signed = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    folder = tempfile.TemporaryDirectory()
    pem = serialization.Encoding.PEM
    Path(folder.name, "certificate.pem").write_bytes(signed.public_bytes(pem))
    Path(folder.name, "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder
