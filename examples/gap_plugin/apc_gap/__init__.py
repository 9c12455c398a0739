"""The custom op `gap`. Every start of `xdsl-opt` imports this file, so the dialect is lazy."""

from pkgutil import resolve_name

from xdsl.universe import Universe

UNIVERSE = Universe(all_dialects={"gap": lambda: resolve_name("apc_gap.plugin:Gap")})
