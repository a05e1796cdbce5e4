"""The OpenCL sources."""
