"""The four papers' protocols as ordinary runs, and their claims beside what those runs show."""

PAPERS = {
    "auction": "marl_grid.reproduction.auction:Auction",
    "evasion": "marl_grid.reproduction.evasion:Evasion",
    "anomaly": "marl_grid.reproduction.anomaly:Anomaly",
    "scheduling": "marl_grid.reproduction.scheduling:Scheduling",
}
