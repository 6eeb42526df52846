"""Groups of items, each held as a list of indices."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def connected(keys: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Group the items that share a key, directly or through other items. `keys` lists the keys of each item.

    The groups are in order of first appearance. The method is union-find.
    """
    parent = list(range(len(keys)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first_with_key: dict[Hashable, int] = {}
    for index, own_keys in enumerate(keys):
        for key in own_keys:
            first = first_with_key.setdefault(key, index)
            parent[root(index)] = root(first)
    groups: dict[int, list[int]] = {}
    for index in range(len(keys)):
        groups.setdefault(root(index), []).append(index)
    return list(groups.values())


def pick(items: Sequence[T], indices: Iterable[int]) -> list[T]:
    """Return the items at these indices."""
    return [items[index] for index in indices]
