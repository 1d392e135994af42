from types import SimpleNamespace

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from harness.servers import HOST

# OpenSSL reports a different error for each.
CAS_WITHOUT_KEY_USAGE = ("ca_without_key_usage", "path_limited_ca_without_key_usage")


def write_certificates(directory):
    """Write PEM files to `directory` and return their paths.

    `ca` signs `server` and `client`, and `other_ca` signs neither. The `CAS_WITHOUT_KEY_USAGE` have the key
    and subject of `ca`, but no keyUsage extension.
    """
    ca = trustme.CA()
    server, client = ca.issue_cert(HOST), ca.issue_cert("client@example.org")
    blobs = {
        "ca": ca.cert_pem,
        "ca_without_key_usage": _reissue_without_key_usage(ca, path_length=None),
        "path_limited_ca_without_key_usage": _reissue_without_key_usage(ca, path_length=0),
        "other_ca": trustme.CA().cert_pem,
        "server": server.private_key_and_cert_chain_pem,
        "client": client.cert_chain_pems[0],
        "client_key": client.private_key_pem,
    }
    paths = {name: directory / f"{name}.pem" for name in blobs}
    for name, blob in blobs.items():
        blob.write_to_path(paths[name])
    return SimpleNamespace(**paths)


def _reissue_without_key_usage(ca, path_length):
    original = x509.load_pem_x509_certificate(ca.cert_pem.bytes())
    builder = x509.CertificateBuilder(
        issuer_name=original.issuer,
        subject_name=original.subject,
        public_key=original.public_key(),
        serial_number=original.serial_number,
        not_valid_before=original.not_valid_before_utc,
        not_valid_after=original.not_valid_after_utc,
    )
    key_identifier = original.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    builder = builder.add_extension(key_identifier, critical=False)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=path_length), critical=True)
    key = serialization.load_pem_private_key(ca.private_key_pem.bytes(), None)
    return trustme.Blob(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
