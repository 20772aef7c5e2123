"""Which noises a query needs, and why: from the graph, then from the equations."""
