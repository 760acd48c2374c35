"""The delegate itself: from a subgraph that is offered to nodes that run, by way of the store or the compiler."""
