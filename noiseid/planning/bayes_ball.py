"""Bayes-ball (Shachter, 1998) in the factual world: which mechanisms and columns bear on some variables and noises."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, filterfalse

from noiseid.model.model import Model, reach


@dataclass(frozen=True)
class Observed:
    """The variables in `names`, or all but those."""

    names: frozenset[str]
    all_but: bool = False

    def __call__(self, name: str) -> bool:
        return (name in self.names) != self.all_but

    def among(self, variables: Set[str]) -> Set[str]:
        return variables - self.names if self.all_but else variables & self.names

    def without(self, variables: Set[str]) -> Observed:
        return Observed(self.names | variables if self.all_but else self.names - variables, self.all_but)


def all_but(model: Model, hidden: Iterable[str] = ()) -> Observed:
    """Every variable that is neither latent nor hidden."""
    return Observed(model.latent.union(hidden), all_but=True)


@dataclass(frozen=True)
class Marks:
    """Where the ball has been."""

    top: Set[str]
    """The variables marked on top, whose mechanisms are requisite."""
    columns: Set[str]
    """The observed variables that it visited, whose values are requisite."""

    @cached_property
    def hidden(self) -> Set[str]:
        return self.top - self.columns

    def hidden_ancestors(self, model: Model, start: Set[str]) -> set[str]:
        """The start, and the unobserved variables reached by walking up from it."""
        if not self.hidden:
            return set(start)
        return reach(start, lambda name: filter(self.hidden.__contains__, model.parents[name]))


def marks(model: Model, observed: Observed, read: Set[str], rerun: Set[str], noises: Collection[str] = ()) -> Marks:
    """Send the ball to the variables `read`, from a child; and to `noises` and the noises of `rerun`.

    | the ball comes to | from a child                | from a parent        |
    | a hidden variable | go to parents and children  | go to the children   |
    | an observed one   | stop                        | go to the parents    |
    | a noise           | go to all that use it       |                      |

    A variable is marked on top once it has sent the ball to its parents, and on the bottom once it has sent it to
    its children. Each round moves all the balls at once, as sets.
    """
    sharing = set(chain.from_iterable(model.shared.values()))

    def siblings(names: Set[str]) -> set[str]:
        """Where a ball comes down again that went up into these variables' noises."""
        if not sharing:
            return set()
        return {user for name in names & sharing for noise in model.noises(name) for user in model.users_of(noise)}

    top: set[str] = set()
    bottom: set[str] = set()
    columns: set[str] = set()
    from_child = read
    from_parent = rerun | siblings(rerun) | {user for noise in noises for user in model.users_of(noise)}
    while from_child or from_parent:
        stopped = observed.among(from_child)
        bounced = observed.among(from_parent)
        columns |= stopped
        columns |= bounced

        spreading = from_child - stopped
        passing = from_parent - bounced
        to_parents = (spreading | bounced) - top
        to_children = (spreading | passing) - bottom
        top |= to_parents
        bottom |= to_children

        # A ball that comes from a child to a known column would only stop there.
        from_child = set(filterfalse(columns.__contains__, neighbours(to_parents, model.parents)))
        from_parent = {*neighbours(to_children, model.children), *siblings(to_parents)}
    return Marks(top, columns)


def neighbours(names: Set[str], index: Mapping[str, Iterable[str]]) -> Iterable[str]:
    """All the entries of these variables in an index of parents or children."""
    if len(names) * 3 > len(index):  # going through memory in order is then the quicker way
        return chain.from_iterable(compress(index.values(), map(names.__contains__, index)))
    return chain.from_iterable(map(index.__getitem__, names))
