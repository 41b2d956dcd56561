"""The cluster's authorities and the certificates that they sign, at RKE2's paths."""

import time
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from ..common.config import Config
from ..common.host import DATA, KUBECONFIG, remembered, write

TLS = DATA / "server/tls"
SERVER_CA = TLS / "server-ca.crt"
CLIENT_CA = TLS / "client-ca.crt"
ETCD_CA = TLS / "etcd/server-ca.crt"
PEER_CA = TLS / "etcd/peer-ca.crt"
AUTHORITIES = {
    "server": SERVER_CA,
    "client": CLIENT_CA,
    "etcd-server": ETCD_CA,
    "etcd-peer": PEER_CA,
}
SERVICE_KEY = TLS / "service.key"

SERVING = TLS / "serving-kube-apiserver.crt"
ADMIN = TLS / "client-admin.crt"
ETCD = TLS / "etcd/server-client.crt"
PEER = TLS / "etcd/peer-server-client.crt"
KUBELET = DATA / "agent/client-kubelet.crt"
LEAVES = (SERVING, ADMIN, ETCD, PEER, KUBELET)

RENEWAL_SECONDS = 120 * 24 * 3600
# For tests: while this file holds a Unix time, each start signs certificates that expire then.
EXPIRY = Path("/etc/rke2-standin/certificates-expire")


def key_of(certificate: Path) -> Path:
    return certificate.with_suffix(".key")


# The files that a joining server receives.
SHARED = (SERVICE_KEY, *AUTHORITIES.values(), *map(key_of, AUTHORITIES.values()))


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(
        serialization.Encoding.PEM, form, serialization.NoEncryption()
    ).decode()


def load_key(pem: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def load(certificate: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(certificate.read_bytes())


def alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def certify(key: str, subject: str, ca: Path | None, hosts: tuple[str, ...] = ()) -> str:
    """A certificate for a key: a leaf under `ca`, or without one an authority."""
    name = x509.Name.from_rfc4514_string(subject)
    public = load_key(key).public_key()
    signer = load_key(key_of(ca).read_text() if ca else key)
    start = datetime.now(UTC) - timedelta(hours=1)
    end = start + timedelta(days=365 if ca else 3650)
    if ca and EXPIRY.exists():
        end = datetime.fromtimestamp(int(EXPIRY.read_text()), UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(load(ca).subject if ca else name)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca=not ca, path_length=None), critical=True)
    )
    if ca:
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    if hosts:
        names = x509.SubjectAlternativeName(map(alternative_name, hosts))
        builder = builder.add_extension(names, critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def create_authorities() -> None:
    """Creates the certificate authorities that are missing."""
    remembered(SERVICE_KEY, new_key)
    for name, path in AUTHORITIES.items():
        if not path.exists():
            key = remembered(key_of(path), new_key)
            write(path, certify(key, f"CN=rke2-{name}-ca@{int(time.time())}", None), 0o644)


def is_due(path: Path, ca: Path, hosts: tuple[str, ...]) -> bool:
    if EXPIRY.exists() or not path.exists():
        return True
    leaf = load(path)
    names = {
        name
        for extension in leaf.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    }
    return (
        leaf.not_valid_after_utc.timestamp() - time.time() < RENEWAL_SECONDS
        or leaf.issuer != load(ca).subject
        or names != set(map(alternative_name, hosts))
    )


def issue_certificates(config: Config) -> None:
    """Signs the certificates that are due, and writes the administrator's kubeconfig."""
    own = ("localhost", "127.0.0.1", config.node_name, config.node_ip)
    service = (
        str(ip_network(config.items("service-cidr")[0], strict=False)[1]),
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        f"kubernetes.default.svc.{config.text('cluster-domain')}",
    )
    for path, subject, ca, hosts in (
        (SERVING, "CN=kube-apiserver", SERVER_CA, (*own, *service, *config.items("tls-san"))),
        (ADMIN, "CN=system:admin,O=system:masters", CLIENT_CA, ()),
        (ETCD, "CN=etcd-server", ETCD_CA, own),
        (PEER, "CN=etcd-peer", PEER_CA, own),
    ):
        if is_due(path, ca, hosts):
            write(path, certify(remembered(key_of(path), new_key), subject, ca, hosts), 0o644)

    def embed(path: Path) -> str:
        return b64encode(path.read_bytes()).decode()

    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority-data": embed(SERVER_CA)}
    user = {"client-certificate-data": embed(ADMIN), "client-key-data": embed(key_of(ADMIN))}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": user}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
    }
    write(KUBECONFIG, yaml.safe_dump(kubeconfig), int(config.text("write-kubeconfig-mode"), 8))
