"""A throwaway certificate authority, for a Redis that speaks TLS."""
import subprocess
import tempfile
from pathlib import Path

from .process import program


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="authority-", dir=folder))
        # Python 3.13 verifies strictly, and refuses an authority that does not state its key's usage.
        self.certificate, self._key = self._make(self.folder.name, "-addext", "keyUsage=critical,keyCertSign,cRLSign")

    def issue(self, host: str) -> tuple[str, str]:
        """The paths of a certificate for this host name, and of its key."""
        # Tests reach localhost by its address too, and redis-py 6 checks the name by default.
        names = f"DNS:{host},IP:127.0.0.1" if host == "localhost" else f"DNS:{host}"
        return self._make(host, "-CA", self.certificate, "-CAkey", self._key,
                          "-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE")

    def server_options(self, host: str) -> list[str]:
        """What a Redis needs, beside its `--tls-port`, to show a certificate for this host name and ask for none."""
        certificate, key = self.issue(host)
        return ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", self.certificate,
                "--tls-auth-clients", "no"]

    def _make(self, name: str, *options: str) -> tuple[str, str]:
        certificate, key = str(self.folder / f"{name}.crt"), str(self.folder / f"{name}.key")
        subprocess.run([program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                        "-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *options],
                       check=True, capture_output=True)
        return certificate, key
