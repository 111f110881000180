"""An unbalanced three-phase feeder as its homes see it, solved for many cases at once.

The network is linear, so `V = V0 − Z conj(S / V)` holds at the terminals, which are the phases of
the homes' connections. Repeating that line converges on the AC power flow.
"""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from marl_grid.core.arrays import Array, Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.core.jit import compiled

TOLERANCE = 3e-5  # per unit, between two passes. The error is smaller unless voltages fall by 40%.
_PASSES = 300
_CHUNK = 256  # cases at a time, so that the passes stay in the processor's cache


class NoSolution(InputError):
    def __init__(self, case: int) -> None:
        super().__init__(
            f"case {case}: the power flow doesn't converge, since the load is more than the feeder "
            "can carry. Are the loads in kW and kvar?"
        )
        self.case = case

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return NoSolution, (self.case,)


class Feeder:
    """`kw` and `kvar` are the loads that it came with, one a home."""

    def __init__(
        self, no_load: Array, impedance: Array, home: Ints, share: Floats, kva: Array
    ) -> None:
        """For each terminal: its complex voltage per unit with no load, its row of the fall that
        1 kVA at 1 per unit causes at every terminal, its home, and its share of that home's load.
        """
        self.homes, self.kw, self.kvar = len(kva), kva.real, kva.imag
        self._home, self._first = home, np.searchsorted(home, np.arange(self.homes))
        self._phases = np.bincount(home)[:, None].astype(np.float32)
        self._no_load = np.abs(no_load).astype(np.float32)
        # Relative to each terminal's own no-load voltage, and with real and imaginary parts
        # stacked: real float32 products are the fastest that a processor has.
        z = impedance.T * share / np.outer(no_load, no_load.conj())
        self._impedance = np.block([[z.real, -z.imag], [z.imag, z.real]]).astype(np.float32)

    def voltages(self, kw: ArrayLike, kvar: ArrayLike = 0.0) -> Floats:
        """Each home's voltage per unit. Loads are (cases, homes) or (homes,), and negative where a
        home exports. A home on several phases gets their mean."""
        active, reactive = self._checked(kw, kvar)
        shape, found = active.shape, np.empty((active.size // self.homes, self.homes))
        active, reactive = active.reshape(found.shape), reactive.reshape(found.shape)
        for start in range(0, len(found), _CHUNK):
            cases = slice(start, start + _CHUNK)
            power = np.empty((2, self.homes, len(found[cases])), np.float32)
            with np.errstate(over="ignore"):  # such a load has no solution, and is refused there
                power[0], power[1] = active[cases].T, reactive[cases].T
            try:
                found[cases] = self.solve(power).T
            except NoSolution as failed:
                raise NoSolution(start + failed.case) from None
        return found.reshape(shape)

    def solve(self, power: Floats, tolerance: float = TOLERANCE) -> Floats:
        """Unchecked: from float32 kW and kvar, (2, homes, cases), to voltages, (homes, cases)."""
        several = len(self._home) > self.homes
        if several:
            power = power.take(self._home, axis=1)
        current, fall, before = np.zeros((3, *power.shape), np.float32)
        flat_current, flat_fall = (
            part.reshape(len(self._impedance), -1) for part in (current, fall)
        )
        moving = np.empty(power.shape[2], np.int32)
        _currents(power, fall, before, current, moving, tolerance)
        with np.errstate(all="ignore"):
            for _ in range(_PASSES):
                np.matmul(self._impedance, flat_current, out=flat_fall)
                if not _currents(power, fall, before, current, moving, tolerance):
                    found = _magnitudes(fall, self._no_load)
                    return np.add.reduceat(found, self._first) / self._phases if several else found
        raise NoSolution(int(np.flatnonzero(moving)[0]))

    def _checked(self, kw: ArrayLike, kvar: ArrayLike) -> tuple[Array, Array]:
        active, reactive = _numbers("kw", kw), _numbers("kvar", kvar)
        if active.ndim not in (1, 2) or active.shape[-1] != self.homes:
            raise InputError(
                f"kw: should have shape (cases, {self.homes}), a column for each home, "
                f"not {active.shape}"
            )
        if reactive.shape not in ((), active.shape, active.shape[-1:]):
            raise InputError(f"kvar: should have kw's shape, {active.shape}, not {reactive.shape}")
        return active, np.broadcast_to(reactive, active.shape)


def _numbers(name: str, given: ArrayLike) -> Array:
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"{name}: its rows differ in length") from None
    if values.dtype.kind not in "iuf":
        raise InputError(f"{name}: should be real numbers, not {values.dtype}")
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise InputError(f"{name}{place or ''}: is {values[tuple(place)]}, and should be a number")
    return values


@partial(compiled, error_model="numpy")
def _currents(
    power: Floats, fall: Floats, before: Floats, current: Floats, moving: Ints, tolerance: float
) -> bool:
    """The currents at these falls of voltage, and whether any has moved since the pass before."""
    one, most = np.float32(1), np.float32(tolerance**2)
    moving[:] = 0
    for n in range(power.shape[1]):
        kw, kvar, along, across = power[0, n], power[1, n], fall[0, n], fall[1, n]
        in_phase, quadrature = current[0, n], current[1, n]
        for case in range(len(kw)):
            real, imaginary = one - along[case], -across[case]
            inverse = one / (real * real + imaginary * imaginary)
            in_phase[case] = (kw[case] * real + kvar[case] * imaginary) * inverse
            quadrature[case] = (kw[case] * imaginary - kvar[case] * real) * inverse
        was_along, was_across = before[0, n], before[1, n]
        for case in range(len(kw)):
            a, b = along[case] - was_along[case], across[case] - was_across[case]
            moving[case] |= np.int32(not a * a + b * b <= most)  # NaN never settles
            was_along[case], was_across[case] = along[case], across[case]
    return bool(moving.any())


@compiled
def _magnitudes(fall: Floats, no_load: Floats) -> Floats:
    found = np.empty(fall.shape[1:], np.float32)
    for n in range(len(found)):
        along, across, row, scale = fall[0, n], fall[1, n], found[n], no_load[n]
        for case in range(len(row)):
            real = np.float32(1) - along[case]
            row[case] = scale * np.sqrt(real * real + across[case] * across[case])
    return found
