"""hipDNN's own API over `Program`: calls return an `Error` and fill their out-parameters."""
