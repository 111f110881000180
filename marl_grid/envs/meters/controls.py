"""Classical supervised detectors. scikit-learn fits them, and plain arrays keep them, so that
loading one never unpickles."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PrivateAttr
from torch import nn

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.jit import compiled
from marl_grid.envs.meters.detectors import Supervised
from marl_grid.envs.meters.profile import Profile
from marl_grid.networks.architectures import BLOCK, outputs_of


class Majority(Supervised):
    """Gives every day the verdict that most of its examples had."""

    false_alarms: None = None

    def train(self, rows: Floats, stolen: Bools, rng: np.random.Generator) -> Arrays:
        return {"lead": np.array(stolen.mean() - 0.5)}

    def predict(self, rows: Floats) -> Floats:
        return np.full(len(rows), self.weights["lead"])


class Control(Supervised):
    features: Literal["profile", "raw"] = "profile"
    _front: nn.Module | None = PrivateAttr(None)

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        super().check(simulation, stages)
        if self.features == "profile":
            Profile(simulation.layout("detector", self.reads))

    def inputs(self, rows: Floats) -> Floats:
        if self.features == "raw":
            return rows
        self._front = self._front or Profile(self.layout)
        return outputs_of(self._front, rows)


class Logistic(Control):
    def train(self, rows: Floats, stolen: Bools, rng: np.random.Generator) -> Arrays:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(solver="newton-cholesky")
        model.fit(self.inputs(rows).astype(float), stolen)
        return {"slopes": model.coef_[0], "bias": model.intercept_}

    def predict(self, rows: Floats) -> Floats:
        return self.inputs(rows) @ self.weights["slopes"] + self.weights["bias"]


class SVM(Control):
    """With a radial kernel, whose fitting time grows with the square of the examples."""

    examples: int = Field(5000, ge=10, le=100_000)

    def train(self, rows: Floats, stolen: Bools, rng: np.random.Generator) -> Arrays:
        from sklearn.svm import SVC

        inputs = self.inputs(rows)
        gamma = 1 / max(float(inputs.var(axis=0).sum()), 1e-9)
        model = SVC(gamma=gamma).fit(inputs, stolen)
        found = model.support_vectors_, model.dual_coef_[0], model.intercept_, gamma
        names = "vectors", "votes", "bias", "gamma"
        return {name: np.array(part, np.float32) for name, part in zip(names, found, strict=True)}

    def predict(self, rows: Floats) -> Floats:
        vectors, votes = (torch.tensor(self.weights[name]) for name in ("vectors", "votes"))
        sums = [
            torch.cdist(block, vectors).square_().mul_(-float(self.weights["gamma"])).exp_() @ votes
            for block in torch.from_numpy(self.inputs(rows)).split(BLOCK // 8)
        ]
        return torch.cat(sums).numpy() + self.weights["bias"]


class Boosting(Control):
    trees: int = Field(200, ge=1, le=5000)

    def train(self, rows: Floats, stolen: Bools, rng: np.random.Generator) -> Arrays:
        from sklearn.ensemble import HistGradientBoostingClassifier
        from threadpoolctl import threadpool_limits

        model = HistGradientBoostingClassifier(
            max_iter=self.trees, early_stopping=False, random_state=int(rng.integers(2**31))
        )
        with threadpool_limits(torch.get_num_threads()):
            model.fit(self.inputs(rows), stolen)
        return forest_arrays(model)

    def predict(self, rows: Floats) -> Floats:
        forest = [self.weights[name] for name in ("roots", "children", "feature", "value")]
        blocks = np.split(rows, range(BLOCK, len(rows), BLOCK))
        columns = (np.ascontiguousarray(self.inputs(block).T) for block in blocks)
        return np.concatenate([_sum_leaves(c, *forest) for c in columns]) + self.weights["bias"]


def forest_arrays(model: Any) -> Arrays:
    """All trees' nodes in one table. `value` is a branch's threshold, or a leaf's score."""
    trees = [predictor.nodes for (predictor,) in model._predictors]
    sizes = np.array([len(tree) for tree in trees])
    nodes, roots = np.concatenate(trees), sizes.cumsum() - sizes
    leaf = nodes["is_leaf"] > 0
    children = np.stack([nodes["left"], nodes["right"]], axis=1) + roots.repeat(sizes)[:, None]
    return {
        "roots": roots,
        "children": children.astype(np.int32),
        "feature": np.where(leaf, -1, nodes["feature_idx"]).astype(np.int32),
        "value": np.where(leaf, nodes["value"], nodes["num_threshold"]),
        "bias": model._baseline_prediction.ravel(),
    }


@compiled
def _sum_leaves(
    columns: Floats, roots: Ints, children: Ints, feature: Ints, value: Floats
) -> Floats:
    """Each branch in turn moves on the rows that have reached it. That is more work than to walk
    each row down its tree, but the processor does it for many rows at once."""
    nodes = len(value)  # the indices come from a file, so they are checked
    if (
        children.shape != (nodes, 2)
        or len(feature) != nodes
        or feature.max() >= len(columns)
        or min(roots.min(), children.min()) < 0
        or max(roots.max(), children.max()) >= nodes
    ):
        raise IndexError("index is out of bounds")
    sums, reached = np.zeros(columns.shape[1]), np.empty(columns.shape[1], np.int32)
    for tree, root in enumerate(roots):
        reached[:] = root
        for node in range(root, roots[tree + 1] if tree + 1 < len(roots) else nodes):
            if feature[node] < 0:
                continue
            column, here, limit = columns[feature[node]], np.int32(node), np.float32(value[node])
            if limit > value[node]:
                limit = np.nextafter(limit, np.float32(-np.inf))
            left, right = children[node, 0], children[node, 1]
            for row in range(len(reached)):
                onward = right if column[row] > limit else left
                reached[row] = onward if reached[row] == here else reached[row]
        for row in range(len(reached)):
            sums[row] += value[np.uint32(reached[row])]
    return sums
