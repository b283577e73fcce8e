"""Stop paying for probes once nearly all of them come to nothing for want of a world to run in."""

from collections import Counter
from collections.abc import Sequence

from replaykit.advice import wording
from replaykit.experiments.probes import Probe
from replaykit.text import some

_NEARLY_ALL = 0.85


class EarlyStop:
    """Watches probes that are held, or whose stand-in or simulator fails or cannot be trusted."""

    def __init__(self, least: int, also_held: Sequence[str]) -> None:
        """It stops after no fewer than `least`. `also_held` are all the tools whose new calls would be held."""
        self._least, self._also_held = least, also_held
        self._probes = 0
        self._reasons: Counter[str] = Counter()
        self._held: dict[str, None] = {}

    def add(self, probe: Probe) -> None:
        self._probes += 1
        self._held |= dict.fromkeys(call.name for call in probe.held)
        if probe.lacks_a_world:
            self._reasons[probe.distrust or probe.reason or ""] += 1

    @property
    def reason(self) -> str | None:
        lost = self._reasons.total()
        if lost < max(self._least, _NEARLY_ALL * self._probes):
            return None
        said = [
            f"Stopped early, after {lost} of {self._probes} probes came to nothing.",
            self._reasons.most_common(1)[0][0],
        ]
        if len(self._held) > 1:
            said.append(f"In all, these were held: {', '.join(self._held)}.")
        if self._held and (others := [name for name in self._also_held if name not in self._held]):
            said.append(f"So would a new call to {some(others, 20)} be.")
        return " ".join([*said, *wording().advise(["dry run"] if self._held else [])])
