"""The benchmarks of docs/reference/performance.md. `lab bench` runs them."""
