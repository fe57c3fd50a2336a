"""The multi-view field's benchmarks: Handwritten, PIE and Scene15, complete and with missing views."""
