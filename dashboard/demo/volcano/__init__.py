"""A simulated Volcano cluster, under the capacity plugin with hierarchy."""
