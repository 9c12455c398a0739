"""What the compiler made of a model: a summary, a drawing, and the IR after each pass."""
