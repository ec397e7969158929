"""All that needs PyTorch, built on the core. Importing a module of this package imports torch."""
