"""Makes certificates for servers and clients on loopback.

Like those of older EKS and GKE clusters, they have no Authority Key Identifier."""

import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LOOPBACK = (
    x509.DNSName("localhost"),
    *(x509.IPAddress(ip_address(address)) for address in ("127.0.0.1", "::1", "0.0.0.0")),
)


class Certificate:
    def __init__(self, name, issuer=None, *, hosts=(), is_authority=False, key=None):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name.from_rfc4514_string(f"CN={name}")
        issuer, now = issuer or self, datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(self.subject)
            .issuer_name(issuer.subject)
            .public_key(self.key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        )
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        pem = serialization.Encoding.PEM
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(pem)
        self.key_pem = self.key.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        self.data, self.key_data = (b64encode(text).decode() for text in (self.pem, self.key_pem))

    def server_context(self, folder):
        """It asks for a client certificate from AUTHORITY, and needs none."""
        path = folder / "server.pem"
        path.write_bytes(self.pem + self.key_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        context.load_verify_locations(cadata=AUTHORITY.pem.decode())
        context.verify_mode = ssl.CERT_OPTIONAL
        return context


AUTHORITY = Certificate("kubernetes", is_authority=True)
SERVER = Certificate("kube-apiserver", AUTHORITY, hosts=LOOPBACK)
