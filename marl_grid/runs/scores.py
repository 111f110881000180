"""The scores of the games that a run has played, kept so that none is played twice."""

import json
from compression import zstd
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from marl_grid.core.files import write_whole
from marl_grid.evaluation.games import Scores

_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class ScoreFiles:
    """New ones go to the first run. One that is damaged counts as missing."""

    def __init__(self, *runs: Path) -> None:
        self.folders = [run / "games" for run in runs]
        self._unsaved: dict[str, Scores] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._unsaved or any((folder / key).exists() for folder in self.folders)

    def read(self, key: str) -> Scores | None:
        for folder in self.folders:
            with suppress(OSError, zstd.ZstdError, ValueError):
                if not (content := zstd.decompress((folder / key).read_bytes())):
                    continue
                arrays = load(content)
                own, *names = json.loads(arrays["names"].tobytes())
                if own == key:
                    return Scores([(role, metric) for role, metric in names], arrays["values"])
        return self._unsaved.get(key)

    def write(self, key: str, scores: Scores) -> None:
        names = np.frombuffer(json.dumps([key, *scores.keys]).encode(), np.uint8)
        content = save({"names": names, "values": scores.values})
        try:
            self.folders[0].mkdir(exist_ok=True)
            write_whole(self.folders[0] / key, zstd.compress(content, options=_OPTIONS))
        except OSError:  # somebody else's run can still be evaluated, with --out
            self._unsaved[key] = scores
