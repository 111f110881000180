from marl_grid.data.meters.lookups import read_feeders, read_labels
from marl_grid.data.meters.read import read_meters

__all__ = ["read_feeders", "read_labels", "read_meters"]
