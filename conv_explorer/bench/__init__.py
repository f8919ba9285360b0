"""The benchmarks. Each suite is a module with `run()`, which gives plain data, and `table(result)`."""
