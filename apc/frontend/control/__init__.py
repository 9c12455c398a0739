"""What both formats share: branches, loops, tensor arrays, state, and a few single ops."""
