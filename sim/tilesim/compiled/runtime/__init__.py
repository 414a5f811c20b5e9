"""What a compiled kernel runs on: memory, numbers, the ops that move data, and the verdict. It knows no IR."""
