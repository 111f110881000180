"""Fixed tasks on which a user's defense or policy is ranked beside ours."""

REQUEST = "benchmark.json"  # in a benchmark's folder
