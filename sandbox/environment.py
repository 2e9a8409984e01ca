"""The environment of commands: an allow-list of the server's, with caches made private."""

import os
import re
from fnmatch import fnmatchcase

from sandbox.gitconfig import render_config
from sandbox.paths import read_small
from sandbox.policy import Policy
from sandbox.scratch import Scratch
from sandbox.toolchains import cargo_config, is_shareable

_NAMES = frozenset(
    """
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ CI SOURCE_DATE_EPOCH EMAIL
    GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL
    CC CXX AR LD CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH
    LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH SDKROOT DEVELOPER_DIR CUDA_HOME
    VIRTUAL_ENV PYTHONPATH PYTHONHOME PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED
    PYTHONUTF8 PYTHONIOENCODING PYENV_ROOT PYENV_VERSION PIP_FIND_LINKS PIP_NO_INDEX
    PIP_DISABLE_PIP_VERSION_CHECK CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE CONDA_SHLVL
    CONDA_PYTHON_EXE MAMBA_ROOT_PREFIX NODE_PATH NODE_ENV NODE_OPTIONS NVM_DIR VOLTA_HOME PNPM_HOME
    CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTFLAGS RUST_BACKTRACE GOROOT GOPATH GOMODCACHE
    GOFLAGS GOTOOLCHAIN CGO_ENABLED JAVA_HOME MAVEN_HOME GRADLE_HOME ANDROID_HOME DOTNET_ROOT
    GEM_HOME GEM_PATH RBENV_ROOT RBENV_VERSION ASDF_DIR ASDF_DATA_DIR LOCALE_ARCHIVE
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO
    PIP_CERT NIX_SSL_CERT_FILE LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME
    """.split()  # noqa: SIM905
)
# Offline, a proxy setting would only divert requests meant for the session's own localhost.
_NETWORK_NAMES = frozenset(
    """
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST
    UV_INDEX_URL UV_DEFAULT_INDEX NPM_CONFIG_REGISTRY COREPACK_NPM_REGISTRY GOPROXY GOSUMDB
    GOPRIVATE
    """.split()  # noqa: SIM905
)
_UNATTENDED = {
    "NO_COLOR": "1",
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}
# The user's other settings may hold tokens, or name helpers that the sandbox hides.
_SHARED_GIT_KEYS = (
    "user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
    "init.defaultbranch", "core.autocrlf", "core.eol", "core.excludesfile", "safe.directory",
)  # fmt: skip
_GIT_SETTINGS = (
    # Housekeeping runs in the background, and would be killed halfway when the session ends.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("branch.autosetupmerge", "false"),  # `checkout -b` would fail to write the guarded config
)
_PRIVATE = {
    "GIT_CONFIG_GLOBAL": "gitconfig",
    "XDG_CACHE_HOME": "cache",  # pip, uv, go and most others
    "XDG_CONFIG_HOME": "config",
    "XDG_STATE_HOME": "state",
    "npm_config_cache": "cache/npm",
    "XDG_DATA_HOME": "data",
    "YARN_CACHE_FOLDER": "cache/yarn",
    "GRADLE_USER_HOME": "cache/gradle",
}
# What the host has downloaded, which the private folders above would make its tool overlook.
_HELD = {
    "UV_PYTHON_INSTALL_DIR": "~/.local/share/uv/python",
    "MISE_DATA_DIR": "~/.local/share/mise",
    "COREPACK_HOME": "~/.cache/node/corepack",
    "PLAYWRIGHT_BROWSERS_PATH": "~/.cache/ms-playwright",
    "GRADLE_RO_DEP_CACHE": "~/.gradle/caches",
}
# Tools with a single store, which is both what they download to and what they build from:
# (variable, its value, the folder that shows that the session has downloaded something).
_STORES = (
    ("CARGO_HOME", "{}/cargo", "cargo/registry"),
    ("GOMODCACHE", "{}/go", "go"),
    ("MAVEN_OPTS", "-Dmaven.repo.local={}/maven", "maven"),
)


def _passes(name: str, value: str, policy: Policy) -> bool:
    if name in policy.secret_env or name.startswith("ACP_HARNESS_"):
        return False
    if any(fnmatchcase(name, pattern) for pattern in policy.pass_env):
        return True
    online = policy.network or not policy.confined
    listed = name in _NAMES or (online and name.upper() in _NETWORK_NAMES)
    return listed and not ("://" in value and re.search(r"://[^/\s]*@", value))


def inherited(policy: Policy) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _passes(name, value, policy)}


def command_environment(policy: Policy, scratch: Scratch) -> dict[str, str]:
    defaults = {"PATH": os.defpath, **_UNATTENDED}
    if policy.confined:
        defaults |= {name: f"{scratch.root}/{path}" for name, path in _PRIVATE.items()}
        defaults["JAVA_TOOL_OPTIONS"] = f"-Djava.io.tmpdir={scratch.tmpdir}"
        defaults["TAR_OPTIONS"] = "--no-same-owner"  # root would try to, and has no capabilities
        held = {} if policy.network else {n: os.path.expanduser(path) for n, path in _HELD.items()}
        defaults |= {name: path for name, path in held.items() if os.path.isdir(path)}
        pip_config = os.path.expanduser("~/.config/pip/pip.conf")
        if policy.network and is_shareable(pip_config):
            defaults["PIP_CONFIG_FILE"] = pip_config
    return defaults | inherited(policy) | {"TMPDIR": scratch.tmpdir, "PWD": policy.cwd}


def private_stores(policy: Policy, scratch: Scratch) -> dict[str, str]:
    """The host's stores serve, read-only, until the session can download or has done so."""
    return {
        name: value.format(scratch.root)
        for name, value, sign in _STORES
        if policy.confined and (policy.network or os.access(f"{scratch.root}/{sign}", os.F_OK))
    }


def seed_files(git_settings: list[tuple[str, str]]) -> dict[str, str]:
    """What a new private folder starts with."""
    shared = (setting for setting in git_settings if setting[0] in _SHARED_GIT_KEYS)
    files = {"gitconfig": render_config([*shared, *_GIT_SETTINGS])}
    if is_shareable(cargo_config()):
        files["cargo/config.toml"] = read_small(cargo_config())
    return files
