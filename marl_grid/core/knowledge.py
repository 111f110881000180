"""Who knows which observation. Filters, scripts and networks get only what their owner knows."""

from collections.abc import Collection, Mapping, Sequence

from marl_grid.core.arrays import Arrays
from marl_grid.core.errors import InputError

# The parties that aren't roles.
OPERATOR = "operator"  # the auctioneer, the utility or the base station
DEFENDERS = "defenders"  # owns a filter of which each defending role runs its own part
EVERYBODY = "everybody"

KnownBy = Mapping[str, Collection[str]]  # observation -> the parties that know it


class Knowledge:
    def __init__(self, known_by: KnownBy, defenders: Sequence[str]) -> None:
        self.known_by = {"step": (EVERYBODY,), **known_by}
        self.defenders, self._names = defenders, dict[str, list[str]]()

    def of(self, party: str) -> list[str]:
        if party not in self._names:
            parties = {EVERYBODY, *(self.defenders if party == DEFENDERS else [party])}
            self._names[party] = [n for n, own in self.known_by.items() if parties & set(own)]
        return self._names[party]

    def view(self, party: str, observations: Arrays) -> Arrays:
        return {name: observations[name] for name in self.of(party) if name in observations}

    def explain(
        self, error: KeyError, reader: str, party: str, existing: Collection[str] = ()
    ) -> None:
        """Raise InputError if the missing key is an observation that this party doesn't know."""
        name, own = next(iter(error.args), ""), ", ".join(self.of(party))
        if name in (*self.known_by, *existing) and name not in self.of(party):
            parties = " and ".join(self.known_by.get(name, ["the simulation"]))
            roles = [role for role in self.known_by.get(name, ()) if role in self.defenders]
            advice = "".join(
                f'. A filter that acts for a {r} says owner = "{r}"' for r in roles[:1]
            )
            raise InputError(
                f"{reader}: reads '{name}', which is known only to {parties}. It acts for its "
                f"owner, '{party}', who knows: {own}{advice}"
            ) from None
        error.add_note(f"The observations are: {own}")
