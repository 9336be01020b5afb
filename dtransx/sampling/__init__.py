"""Graph, negative and neighbour samplers, and loaders."""
