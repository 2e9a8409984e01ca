"""What a private home needs so that npm and pnpm find the packages that the host has."""

import base64
import os
import re
from collections.abc import Callable

from sandbox.link_tree import LinkTree
from sandbox.paths import read_small
from sandbox.toolchains import NPM_CACHE, on_host

_MAX_LOCK_BYTES = 16 << 20


def link_npm_packages(tree: LinkTree, project: str, hosts_cache: str, home: str) -> None:
    """`npm ci` empties node_modules first, and must find these. The whole cache can be vast."""
    lock = read_small(f"{project}/{NPM_CACHE.project}", _MAX_LOCK_BYTES)
    for encoded in re.findall(r'"sha512-([A-Za-z0-9+/]{86}==)"', lock):
        digest = base64.b64decode(encoded).hex()
        name = f"sha512/{digest[:2]}/{digest[2:4]}/{digest[4:]}"
        if os.path.exists(f"{hosts_cache}/{name}"):
            tree.link(f"{hosts_cache}/{name}", f"{home}/{NPM_CACHE.path}/{name}")


def pnpm_variables(
    project: str, online: bool, is_writable: Callable[[str], bool]
) -> dict[str, str]:
    """pnpm empties a `node_modules` that was made from any store but the one it is given."""
    modules = f"{project}/node_modules"
    record = read_small(f"{modules}/.modules.yaml")
    made_from = re.search(r'storeDir"?: "?(/.{1,999})/v\d+', record)
    store = made_from[1] if made_from else on_host(".local/share/pnpm/store")
    frozen = not is_writable(store)
    if frozen and (online or not (made_from or os.path.isdir(store))):
        store, frozen = f"{modules}/.pnpm-store", False
    return {
        "npm_config_store_dir": store,  # up to pnpm 10
        "pnpm_config_store_dir": store,
        "pnpm_config_frozen_store": str(frozen).lower(),
    }
