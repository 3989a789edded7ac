"""Makes the installation's CA, and the serving certificates that it signs. No I/O."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from perdure_operator.api.tls import Certificate

CA_LIFE = timedelta(days=100 * 365)  # Temporal's SDKs read it once, so it must outlast any pod.
SERVING_LIFE = timedelta(days=30)

_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


class Ca(NamedTuple):
    """In PEM."""

    certificate: bytes
    key: bytes


def names_of(service_host: str, cluster_domain: str) -> list[str]:
    """Every DNS form of NAME.NAMESPACE.svc, and the name that a port-forward gives it."""
    labels = f"{service_host}.{cluster_domain}".split(".")
    return [*(".".join(labels[:count]) for count in (1, 2, 3, len(labels))), "localhost"]


def new_ca(now: datetime) -> Ca:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("Perdure CA")
    certificate = _draft(name, key, now, CA_LIFE, is_ca=True).issuer_name(name).sign(key, hashes.SHA256())
    return Ca(certificate.public_bytes(_PEM), _key_pem(key))


def issue(ca: Ca, names: Sequence[str], now: datetime) -> Certificate:
    """Raises `ValueError` if the CA is damaged."""
    issuer, signer = x509.load_pem_x509_certificate(ca.certificate), serialization.load_pem_private_key(ca.key, None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ValueError("the CA's key is not one that the operator made")
    key = ec.generate_private_key(ec.SECP256R1())
    addresses = [x509.IPAddress(ip_address(address)) for address in ("127.0.0.1", "::1")]
    certificate = (
        _draft(_name("Perdure"), key, now, SERVING_LIFE, is_ca=False)
        .issuer_name(issuer.subject)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName([*map(x509.DNSName, names), *addresses]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    return Certificate(certificate.public_bytes(_PEM), _key_pem(key), ca.certificate)


def is_due(certificate: Certificate, now: datetime) -> bool:
    return x509.load_pem_x509_certificate(certificate.chain).not_valid_after_utc - now < SERVING_LIFE / 2


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, life: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
