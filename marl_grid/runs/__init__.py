"""From a graph of stages to a run's folder."""
