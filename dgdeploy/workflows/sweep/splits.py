"""Which domains train, and which are scored, in each split of a protocol."""

from collections.abc import Collection, Sequence

from pydantic import Field

from dgdeploy.choices import Protocol, require_choice
from dgdeploy.data.samples import Dataset
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.manifest import Record


class DomainSplit(Record):
    protocol: Protocol
    sources: list[str] = Field(min_length=1)
    targets: list[str] = Field(min_length=1)

    @property
    def domain(self) -> str:
        """The one that tells this split from the protocol's others."""
        return self.targets[0] if self.protocol == "leave-one-out" else self.sources[0]

    @property
    def name(self) -> str:
        return ("without-" if self.protocol == "leave-one-out" else "from-") + self.domain


def choose_splits(
    dataset: Dataset, protocol: Protocol | None, sources: Collection[str], targets: Collection[str]
) -> list[DomainSplit]:
    """Named `sources` are the only domains that train, and named `targets` the only ones that are scored."""
    sources, targets = dataset.require_domains(sources), dataset.require_domains(targets)
    trainable = [name for name in dataset.domains if name not in dataset.test_only]
    if len(dataset.domains) < 2:
        raise DgdeployError(
            f"The data has only the domain {listing(dataset.domains)}, so none can be held out",
            "Add a domain, check --layout, or use `dgdeploy train`.",
        )
    if not protocol and len(sources) > 1 and targets:
        raise DgdeployError(
            "Several sources and a target could mean one model on all the sources, or one on each",
            "Pass --protocol leave-one-out or --protocol single-source.",
        )
    protocol = protocol or ("single-source" if sources or len(trainable) == 1 else "leave-one-out")
    require_choice("protocol", protocol, Protocol)
    sources = sources or trainable
    # Leaving out a domain that never trains would only repeat one model.
    splits = plan_splits(protocol, sources, targets or (sources if protocol == "leave-one-out" else dataset.domains))
    if not splits:
        raise DgdeployError(
            f"No {protocol} split has both a source and a target (the sources are: {listing(sources) or 'none'})",
            "Name another --source or --target, or change --protocol.",
        )
    return splits


def plan_splits(protocol: Protocol, sources: Sequence[str], targets: Sequence[str]) -> list[DomainSplit]:
    if protocol == "leave-one-out":
        pairs = [([name for name in sources if name != target], [target]) for target in targets]
    else:
        pairs = [([source], [name for name in targets if name != source]) for source in sources]
    return [DomainSplit(protocol=protocol, sources=trains, targets=held) for trains, held in pairs if trains and held]
