"""A NumPyro distribution whose leaves come in the same order in every process.

NumPyro orders them by a set of names, which changes with Python's hash seed. Compiled programs
would then differ from run to run, and miss the compilation cache.
"""

from typing import Any

import equinox as eqx
import numpyro.distributions as dist


class Ordered(eqx.Module):
    leaves: dict[str, Any]
    family: Any = eqx.field(static=True)
    settings: tuple[tuple[str, Any], ...] = eqx.field(static=True)

    def __init__(self, distribution: dist.Distribution):
        self.family = type(distribution)
        leaves, settings = distribution.tree_flatten()
        self.leaves = {
            name: Ordered(leaf) if isinstance(leaf, dist.Distribution) else leaf
            for name, leaf in zip(self.family.gather_pytree_data_fields(), leaves, strict=True)
        }
        self.settings = tuple(
            sorted(zip(self.family.gather_pytree_aux_fields(), settings, strict=True))
        )

    @property
    def distribution(self) -> dist.Distribution:
        leaves = [self.leaves[name] for name in self.family.gather_pytree_data_fields()]
        settings = [dict(self.settings)[name] for name in self.family.gather_pytree_aux_fields()]
        leaves = [leaf.distribution if isinstance(leaf, Ordered) else leaf for leaf in leaves]
        return self.family.tree_unflatten(settings, leaves)
