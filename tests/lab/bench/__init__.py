"""The benchmarks of docs/performance.md. `lab bench` runs them."""
