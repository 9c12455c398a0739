"""What both formats share: branches, loops, tensor arrays, state, and a few single ops."""

from ap_passes.extensions import built_in

with built_in():
    from apc.frontend.control import arrays, blocks, output_ranks, variadic

__all__ = ["arrays", "blocks", "output_ranks", "variadic"]
