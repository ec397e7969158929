"""What the loops of an AMD kernel cost, read from its machine code. Nothing is run: docs/rocm.md has the method."""
