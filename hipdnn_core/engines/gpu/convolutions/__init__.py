"""The steps that run convolutions, and their tile rules."""
