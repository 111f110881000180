from marl_grid.data.charging.read import Charges, read_charges

__all__ = ["Charges", "read_charges"]
