"""Which domains train, and which are scored, in each split of a protocol."""

from collections.abc import Collection, Sequence

from dgdeploy.errors import DgdeployError, listing
from dgdeploy.manifest import Record
from dgdeploy.tables import Protocol


class DomainSplit(Record):
    protocol: Protocol
    sources: list[str]
    targets: list[str]

    @property
    def domain(self) -> str:
        """The one that tells this split from the protocol's others."""
        return self.targets[0] if self.protocol == "leave-one-out" else self.sources[0]

    @property
    def name(self) -> str:
        return ("without-" if self.protocol == "leave-one-out" else "from-") + self.domain


def implied_protocol(sources: Collection[str], targets: Collection[str]) -> Protocol:
    if len(set(sources)) > 1 and targets:
        raise DgdeployError(
            "Several sources and a target could mean one model on all the sources, or one on each",
            "Pass --protocol leave-one-out or --protocol single-source.",
        )
    return "single-source" if sources else "leave-one-out"


def plan_splits(
    protocol: Protocol, domains: Sequence[str], sources: Sequence[str], targets: Sequence[str]
) -> list[DomainSplit]:
    """Named `sources` are the only domains that train, and named `targets` the only ones that are scored."""
    if len(domains) < 2:
        raise DgdeployError(
            f"The data has only the domain {listing(domains)}, so none can be held out",
            "Add a domain, check --layout, or use `dgdeploy train`.",
        )
    sources, targets = sources or domains, targets or domains
    if protocol == "leave-one-out":
        pairs = [([name for name in sources if name != target], [target]) for target in targets]
    else:
        pairs = [([source], [name for name in targets if name != source]) for source in sources]
    splits = [DomainSplit(protocol=protocol, sources=trains, targets=held) for trains, held in pairs if trains and held]
    if not splits:
        raise DgdeployError(f"The domain {sources[0]!r} is both the only source and the only target", "Name another.")
    return splits
