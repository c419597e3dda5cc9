"""Families of many scores, such as prosody.*, which would crowd out the systems that matter."""

from collections.abc import Sequence

MIN_FAMILY = 5


def families(names: Sequence[str]) -> dict[str, list[str]]:
    """The members of each, under a label. There are none if nothing else would be left."""
    members: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        if "." in name:
            members.setdefault(name.partition(".")[0], []).append(name)
    large = {
        f"{k}.* ({len(own)} scores)": own for k, own in members.items() if len(own) >= MIN_FAMILY
    }
    return large if sum(map(len, large.values())) < len(set(names)) else {}


def abridged(some: Sequence[str], names: Sequence[str]) -> list[str]:
    """`some` of the names, with any whole family as its label."""
    whole = {label: own for label, own in families(names).items() if set(own) <= set(some)}
    labels = {name: label for label, own in whole.items() for name in own}
    return list(dict.fromkeys(labels.get(name, name) for name in some))


def unfolded(names: Sequence[str]) -> list[str]:
    """The first, which leads, and those of no family."""
    folded = {name for members in families(names).values() for name in members}
    return [name for name in names if name == names[0] or name not in folded]
