"""HTTP_PROXY, HTTPS_PROXY and NO_PROXY, as a Go program reads them."""

import os
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def for_url(url: str) -> str:
    """The proxy's URL, or nothing. Loopback is always reached directly."""
    target = urlsplit(url)
    host, proxy = target.hostname or "", variable(f"{target.scheme}_proxy")
    exempt = ["localhost", "127.0.0.0/8", *variable("no_proxy").lower().split(",")]
    if not proxy or any(covers(entry.strip(), host, target.port) for entry in exempt):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def covers(entry: str, host: str, port: int | None) -> bool:
    entry = entry.removesuffix(f":{port}")
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return entry in ("*", host) or host.endswith("." + entry.lstrip("*."))
