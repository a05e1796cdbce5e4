"""The kernel table and the dispatcher. Private: use the names of `phi_lite`."""
