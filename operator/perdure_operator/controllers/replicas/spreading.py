"""Which namespaces should change hands. No I/O."""

from collections import Counter
from collections.abc import Collection, Mapping


def plan_moves(
    holders: Mapping[str, str | None], staying: Collection[str], leaving: Collection[str], me: str
) -> dict[str, str]:
    """New holders, by namespace. Anyone places a namespace whose holder is dead; only a live holder gives one up."""
    if not staying:
        return {}
    loads = Counter(dict.fromkeys(sorted(staying), 0))
    loads.update(holder for holder in holders.values() if holder and holder in staying)
    moves: dict[str, str] = {}
    for namespace, holder in sorted(holders.items()):
        if holder not in staying and (holder == me or holder not in leaving):
            moves[namespace] = lightest = min(loads, key=loads.__getitem__)
            loads[lightest] += 1
    lightest = min(loads, key=loads.__getitem__)
    if not moves and loads[me] > loads[lightest] + 1:  # One at a time, since each move is a pause for its callers.
        moves[max(namespace for namespace, holder in holders.items() if holder == me)] = lightest
    return moves
