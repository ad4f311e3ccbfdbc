"""Groups the identifiers of one patient, as a pure function of the merges received."""

from collections import defaultdict
from collections.abc import Iterable

from tocsin.domain.patients.facts import PatientMerge

Members = frozenset[str]


def get_effective_links(links: Iterable[PatientMerge]) -> list[PatientMerge]:
    """The merges that no later unlink has undone, in the order they were sent."""
    effective, unlinked_pairs = [], set()
    for link in sorted(links, key=lambda link: link.sent)[::-1]:
        pair = frozenset((link.patient, link.retired))
        if link.undo:
            unlinked_pairs.add(pair)
        elif pair not in unlinked_pairs:
            effective.append(link)
    return effective[::-1]


class AliasForest:
    """A union-find structure whose roots are the surviving identifiers."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def find_survivor(self, key: str) -> str:
        path = []
        while key in self._parents:
            path.append(key)
            key = self._parents[key]
        self._parents |= dict.fromkeys(path, key)
        return key

    def apply_link(self, link: PatientMerge) -> tuple[str, str] | None:
        """Returns the surviving and the retired root, or None if `link` changes nothing."""
        survivor, retired = self.find_survivor(link.patient), self.find_survivor(link.retired)
        if survivor == retired:
            if link.retired != retired or link.patient == retired:
                return None
            survivor = link.patient  # A reversed merge: the latest direction wins.
            del self._parents[survivor]
        self._parents[retired] = survivor
        return survivor, retired

    def get_survivors(self) -> dict[str, str]:
        return {alias: self.find_survivor(alias) for alias in list(self._parents)}


def compute_surviving_ids(links: Iterable[PatientMerge]) -> dict[str, str]:
    """Maps each retired identifier to its surviving one. The mapping has no chains or cycles."""
    forest = AliasForest()
    for link in get_effective_links(links):
        forest.apply_link(link)
    return forest.get_survivors()


def group_linked_ids(patients: Iterable[str], pairs: Iterable[tuple[str, str]]) -> dict[str, Members]:
    """Maps `patients`, and each identifier that `pairs` connect to one of them, to its connected component."""
    neighbours = defaultdict(list)
    for first, second in pairs:
        neighbours[first].append(second)
        neighbours[second].append(first)
    members_by_patient: dict[str, Members] = {}
    for patient in patients:
        if patient not in members_by_patient:
            members, frontier = {patient}, [patient]
            while frontier:
                unvisited = set(neighbours.get(frontier.pop(), ())) - members
                members |= unvisited
                frontier += unvisited
            members_by_patient |= dict.fromkeys(members, frozenset(members))
    return members_by_patient
