"""Remedies for TLS certificate verification errors."""

# Client libraries keep only OpenSSL's message. The second one is for a CA that has a path length constraint.
_MISSING_KEY_USAGE_MESSAGES = (
    "CA cert does not include key usage extension",
    "Path length given without key usage keyCertSign",
)


def get_certificate_advice(cause: str, ca_setting: str) -> str | None:
    """Return the remedy for the error message `cause`, if one is known. `ca_setting` names the CA file."""
    if not any(message in cause for message in _MISSING_KEY_USAGE_MESSAGES):
        return None
    return (
        "the CA certificate has no keyUsage extension, which Python 3.13 and later require; reissue the CA "
        f"certificate with keyUsage=critical,keyCertSign,cRLSign and set {ca_setting} to it"
    )
