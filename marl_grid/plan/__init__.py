"""From a config to a graph of stages. Nothing here trains or writes."""
