"""The parts of a home folder that builds need, and that hold no credentials."""

import os
import re
import sys
from collections.abc import Iterator

from sandbox.paths import read_small

_UNDER_HOME = (
    ".pyenv", ".local/bin", ".local/lib", ".local/include", ".local/pipx", ".virtualenvs",
    ".local/share/pipx", ".local/share/virtualenvs", ".local/share/uv/python",
    ".local/share/uv/tools", ".cache/pypoetry/virtualenvs", ".local/share/pypoetry/venv",
    ".conda/envs", "miniconda3", "anaconda3", "miniforge3", "micromamba", ".pixi/bin", ".pixi/envs",
    ".rustup", ".nvm", ".volta", ".fnm", ".local/share/fnm", ".nodenv", ".npm-global",
    ".local/share/pnpm", ".bun/bin", ".deno/bin", ".cache/ms-playwright", ".cache/node/corepack",
    "go/bin", "go/pkg/mod", "sdk", ".m2/repository", ".m2/wrapper", ".gradle/caches/modules-2",
    ".gradle/jdks", ".sdkman/candidates", ".jdks", ".nuget/packages", ".rbenv", ".rvm",
    ".gem/ruby", ".local/share/gem/ruby", ".ghcup", ".opam", ".elan", ".asdf", ".tool-versions",
    ".local/share/mise", ".nix-profile",
)  # fmt: skip
_UNDER_CARGO_HOME = ("bin", "registry", "git/checkouts", "git/db")
_ROOT_VARIABLES = (
    "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "RUSTUP_HOME", "NVM_DIR", "GOROOT", "GOMODCACHE",
    "JAVA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT",
)  # fmt: skip
_MIRROR_CONFIGS = ("~/.npmrc", "~/.pip/pip.conf", "~/.config/pip/pip.conf")
_CREDENTIAL = r"(?i)token|passw|passphrase|secret|auth|key|header|credential|://[^/\s]*@"


def cargo_home() -> str:
    return os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")


def cargo_config() -> str:
    return f"{cargo_home()}/config.toml"


def is_shareable(config: str) -> bool:
    text = read_small(config)
    return bool(text) and not re.search(_CREDENTIAL, text)


def shareable_configs(network: bool) -> list[str]:
    """Settings that builds depend on, unless they seem to hold a credential too."""
    configs = (cargo_config(), "~/.m2/settings.xml", *_MIRROR_CONFIGS * network)
    return list(filter(is_shareable, map(os.path.expanduser, configs)))


def toolchain_paths(homes: list[str]) -> Iterator[str]:
    """Candidates: they may be absent, or be links."""
    for home in homes:
        yield from (f"{home}/{path}" for path in _UNDER_HOME)
    yield from (f"{cargo_home()}/{path}" for path in _UNDER_CARGO_HOME)
    yield from (os.environ.get(name, "") for name in _ROOT_VARIABLES)
    yield from (sys.prefix, sys.base_prefix, "/etc/resolv.conf", "/run/current-system")
    for folder in os.environ.get("PATH", "").split(":"):
        prefix, name = os.path.split(folder.rstrip("/"))
        if name in ("bin", "sbin", "shims", ".bin"):
            yield folder
        if os.path.exists(f"{prefix}/pyvenv.cfg"):
            yield prefix
