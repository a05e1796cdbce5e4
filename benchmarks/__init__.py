"""phi-lite against its peers and the memory floor. See docs/performance.md."""
