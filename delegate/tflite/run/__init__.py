"""The delegate itself. It turns each offered subgraph into runnable nodes, from the cache or by compiling."""
