"""What both formats share beyond single ops: blocks, tensor arrays, sequences and state."""
