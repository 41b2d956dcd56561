"""What all parts of the stand-in use: the host, the configuration and HTTP clients."""
