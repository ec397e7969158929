"""What lowerings speak in: typed expressions, views of memory, data types and launches."""
