"""Assignments through a mask, such as `k[mask] = measured[mask]`, as `where`.

As they are written they gather a number of elements that depends on the data, and TensorRT-RTX has no NonZero.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

from dgdeploy.export.origins import operator_name
from dgdeploy.export.rewriting.values import same_shape

aten = torch.ops.aten

UNTAGGED_POINTWISE = (aten._to_copy.default, aten._conj.default, aten.complex.default, aten.polar.default)
# On integers, a runtime fails at a divisor of zero, which the mask may be there to leave out.
DIVISIONS = frozenset({"div", "floor_divide", "fmod", "remainder"})


def assign_with_where(graph: fx.Graph) -> None:
    """Leaves alone an assignment whose values are not a pointwise function of what the same mask selects."""
    for node in graph.find_nodes(op="call_function", target=aten.index_put.default):
        base: Any
        indices: Any
        base, indices, values, *accumulates = node.args
        *whole, mask = indices
        if any(whole) or any(accumulates) or mask is None or _example(mask).dtype != torch.bool:
            continue
        with graph.inserting_before(node):
            if (dense := _at_every_position(values, node)) is None:
                continue
            for _ in range(_example(base).ndim - len(whole) - _example(mask).ndim):
                mask = _call(node, aten.unsqueeze.default, mask, -1)
        node.target, node.args = aten.where.self, (mask, dense, base)


def _at_every_position(value: Any, assignment: fx.Node) -> Any:
    """What `value` would be if the mask selected everything. None if that cannot be told."""
    base, indices = assignment.args[:2]
    if not isinstance(_example(value), Tensor) or not _example(value).ndim:
        return value
    if value.target is aten.index.Tensor:
        source, selection = value.args
        alike = same_shape(_example(source).shape, _example(base).shape)
        return source if alike and _are_equal(selection, indices) else None
    if value.target not in UNTAGGED_POINTWISE and torch.Tag.pointwise not in getattr(value.target, "tags", ()):
        return None
    if operator_name(value) in DIVISIONS and not _example(value).dtype.to_real().is_floating_point:
        return None
    dense = {source: _at_every_position(source, assignment) for source in value.all_input_nodes}
    if None in dense.values():
        return None
    args, kwargs = map_arg((value.args, value.kwargs), dense.__getitem__)
    return _call(value, value.target, *args, **kwargs)


def _are_equal(first: Any, second: Any) -> bool:
    """Also where a mask is spelt out twice, as in `x[x < 0] = -x[x < 0]`."""
    if first is second:
        return True
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if isinstance(first, fx.Node) and isinstance(second, fx.Node):
        random = torch.Tag.nondeterministic_seeded in getattr(first.target, "tags", ())
        alike = (first.target, first.kwargs) == (second.target, second.kwargs)
        return alike and not random and _are_equal(first.args, second.args)
    return bool(first == second)


def _call(like: fx.Node, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
    node = like.graph.call_function(op, args, kwargs)
    examples, options = map_arg((args, kwargs), _example)
    node.meta = like.meta | {"val": op(*examples, **options)}
    return node


def _example(node: Any) -> Any:
    return node.meta.get("val")
