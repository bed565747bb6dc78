"""Matches the caller's arrays and values to a pipeline, and refuses what a whole run would refuse."""

import itertools
import math
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.streaming.algorithm import Algorithm, Placed, placed
from schedopt.calling.axes import checked_axes, orders_of
from schedopt.calling.signature import dtype_of
from schedopt.errors import UsageError
from schedopt.ir.case import Box, Hints, Scalar, contains, dense_strides
from schedopt.ir.constraints import fields_of, value_of
from schedopt.ir.expr import Expr
from schedopt.ir.graph import Graph
from schedopt.schedule.names import base_name
from schedopt.sizing.signatures import signature_of
from schedopt.sizing.sizes import MAX_EXTENT, read_cases
from schedopt.streaming.boxes import describe, shape_of
from schedopt.streaming.dataflow import Dataflow, dataflow_of
from schedopt.streaming.labelled import InFile, unlabelled
from schedopt.streaming.places import overwrites, parts_of
from schedopt.streaming.storage import ArrayAccess, read_box

Element = tuple[str, int]  # a Func of the Dataflow, and the index into its Tuple
_KEPT_PIPELINES = 8


@dataclass(frozen=True, eq=False)
class Binding:
    """An algorithm together with the caller's arrays and the values of its Params."""

    flow: Dataflow
    arrays: Mapping[Element, ArrayAccess]  # of the sources and the outputs
    params: Mapping[str, Scalar]
    free: Collection[str]  # the float Params that no index depends on, so that one plan serves all their values
    inputs: Sequence[tuple[Any, ArrayAccess]]  # each as the caller gave it


@dataclass(frozen=True, eq=False)
class Unwritten:
    """Stands in for an output of `to_dask`, which has no array. It reads as zeros."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)[index]


@dataclass(frozen=True)
class _Serialized:
    """A snapshot that is equal to any other of the same bytes."""

    snapshot: Snapshot

    def __hash__(self) -> int:
        return hash(self.snapshot.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Serialized) and other.snapshot.data == self.snapshot.data


@lru_cache(_KEPT_PIPELINES)
def _algorithm(key: _Serialized) -> Algorithm:
    return Algorithm.of(key.snapshot)


@lru_cache(_KEPT_PIPELINES)
def _dataflow(algorithm: Algorithm, leading: tuple[tuple[str, tuple[bool, ...]], ...]) -> Dataflow:
    """Returns the same Dataflow for the same pipeline, so that a later call finds its plan."""
    return dataflow_of(algorithm, dict(leading))


def bind_arrays(snapshot: Snapshot, inputs: Any, outputs: Any, params: Any, axes: Any = None) -> Binding:
    algorithm, hints = _algorithm(_Serialized(snapshot)), snapshot.hints()
    graph, read, written = (
        algorithm.graph,
        _inputs(snapshot, algorithm, hints, inputs),
        _outputs(algorithm.graph, outputs),
    )
    owners = {buffer: name for name in graph.outputs for buffer in graph.buffers_of(name)}
    given = {name: item._replace(array=unlabelled(item.array)) for name, item in (read | written).items()}
    if isinstance(axes, Mapping):
        axes = {find_name(key, [*read, *graph.outputs], "input or output"): value for key, value in axes.items()}
    shapes = {owners.get(name, name): tuple(item.array.shape) for name, item in given.items() if not item.is_buffer}
    signature = signature_of(graph, hints)
    orders, _ = orders_of(signature, shapes, checked_axes(signature, axes))
    orders = {name: orders[name] for name in shapes}
    frames = {name: orders[name][: len(shape) - (signature.buffer(name).rank or 0)] for name, shape in shapes.items()}
    leading = {name: tuple(shapes[name][axis] > 1 for axis in own[::-1]) for name, own in frames.items() if own}
    flow = _dataflow(algorithm, tuple(leading.items()))
    _check_given(flow, given)
    if isinstance(params, list | tuple):
        raise UsageError(f"params should map each Param or its name to a value, not be {params!r}")
    values = {**hints.values, **read_cases(graph, None, params)[0].params}
    rules = _rules(graph, hints)
    order_of = {name: orders.get(owners.get(name, name), range(len(item.array.shape))) for name, item in given.items()}
    boxes = _boxes(given, order_of, rules, values)
    storages = {}
    for name, item in given.items():
        dtype = dtype_of(graph.inputs[name].type, name) if name in graph.inputs else None
        what = f"the input {base_name(name)}"
        mapped = len(leading.get(owners.get(name, name), ()))
        storages[name] = ArrayAccess(item.array, boxes[name], dtype, tuple(order_of[name]), mapped, what)
    values |= fields_of(boxes)
    _check_rules(flow, hints, rules, values, boxes)
    for name, box in boxes.items():
        values |= {f"{name}.stride.{dim}": stride for dim, stride in enumerate(dense_strides(box))}
    for name, (image, place) in flow.elements.items():
        if not contains(boxes[image], point := tuple((at, 1) for at in place)):
            raise UsageError(f"the pipeline reads {describe(point)} of {image}, which holds {describe(boxes[image])}")
        values[name] = read_box(storages[image], point).item()
    if unset := sorted(flow.params - values.keys()):
        raise UsageError(f"the Param {base_name(unset[0])} has no value; set it, or pass it in params")

    arrays = {(name, 0): storages[name] for name in flow.sources if name not in flow.earlier}
    for name, output in {**flow.results, **flow.earlier}.items():
        arrays |= {(name, element): storages[buffer] for element, buffer in enumerate(graph.buffers_of(output))}
    _check_apart(storages, list(written))
    as_given = [(item.array, storages[name]) for name, item in read.items()]
    free = {item.name for item in signature.arguments if item.type.is_float and not item.decides_regions}
    return Binding(flow, arrays, {name: values[name] for name in sorted(flow.params)}, free, as_given)


def by_output(snapshot: Snapshot, value: Any) -> dict[str, Any]:
    """Returns a value for each output, from one for all or a mapping from their names."""
    outputs = snapshot.graph.outputs
    if isinstance(value, Mapping) and not any(isinstance(key, int) for key in value):  # Dask's chunks may map axes
        return {find_name(key, outputs, "output"): item for key, item in value.items()}
    return dict.fromkeys(outputs, value)


def unwritten_outputs(snapshot: Snapshot, shapes: Any, inputs: Any) -> dict[str, list[Unwritten]]:
    """Returns stand-ins for the outputs, from one shape for all, a list with one for each, or a mapping."""
    graph = snapshot.graph
    if shapes is None:
        arrays = inputs.values() if isinstance(inputs, Mapping) else [inputs]
        shapes = max((array.shape for array in arrays if hasattr(array, "shape")), key=math.prod, default=None)
    is_list = isinstance(shapes, list | tuple) and len(shapes) == len(graph.outputs) and np.iterable(shapes[0])
    found = {}
    for name, shape in (
        dict(zip(graph.outputs, shapes, strict=True)) if is_list else by_output(snapshot, shapes)
    ).items():
        try:
            extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        except TypeError:
            raise UsageError(f"a shape should be whole numbers, such as (1080, 1920), not {shape!r}") from None
        found[name] = [Unwritten(extents, dtype_of(kind, name)) for kind in graph.funcs[name].types]
    return found


def find_name(key: Any, names: Iterable[str], kind: str) -> str:
    """Returns the name that a key means. A key is a name, with or without Halide's `$n`, or the named object."""
    wanted, names = key.name() if hasattr(key, "name") else str(key), list(names)
    plain = {name: ".".join([base_name(name.partition(".")[0]), *name.split(".")[1:]]) for name in names}
    matches = [wanted] if wanted in names else [name for name in names if plain[name] == wanted]
    if len(matches) != 1:
        listed = ", ".join(names if matches else plain.values()) or "none"
        raise UsageError(f"the pipeline has {'more than one' if matches else 'no'} {kind} {wanted!r}; it has {listed}")
    return matches[0]


def _inputs(snapshot: Snapshot, algorithm: Algorithm, hints: Hints, inputs: Any) -> dict[str, Placed]:
    images = {name: item for name, item in algorithm.graph.inputs.items() if item.is_buffer}
    if not isinstance(inputs, Mapping | None):
        if len(images) != 1:
            listed = ", ".join(map(base_name, images)) or "none"
            raise UsageError(f"inputs should map each input's name to an array; the pipeline has {listed}")
        inputs = dict.fromkeys(images, inputs)
    found = {
        name: Placed(array, tuple(low for low, _ in hints.bound[name]), is_buffer=True)
        for name, array in snapshot.bound_arrays().items()
        if name in images
    }
    found |= {find_name(key, images, "input"): placed(array) for key, array in (inputs or {}).items()}
    for name, given in found.items():
        what = f"the input {base_name(name)}"
        _check_array(what, given, images[name].dimensions)
        if np.dtype(given.array.dtype).kind not in "biuf":
            raise UsageError(f"{what} holds {images[name].type}, but its array holds {given.array.dtype}; convert it")
    return {**algorithm.embedded, **found}


def _check_given(flow: Dataflow, given: Mapping[str, Placed]) -> None:
    """An input may be left out only if the algorithm reads neither its elements nor its size."""
    for name, item in flow.algorithm.graph.inputs.items():
        is_used = name in flow.sources or any(param.startswith(f"{name}.") for param in flow.params)
        if item.is_buffer and is_used and name not in given:
            raise UsageError(f"no array was given for the input {base_name(name)}; add it to inputs")


def _outputs(graph: Graph, outputs: Any) -> dict[str, Placed]:
    """Returns an array for each output buffer. A Tuple has one for each element."""
    owners = {buffer: (name, at) for name in graph.outputs for at, buffer in enumerate(graph.buffers_of(name))}
    found: dict[str, Any] = {}
    for key, value in outputs.items() if isinstance(outputs, Mapping) else [(None, outputs)]:
        name = None if key is None else find_name(key, dict.fromkeys([*graph.outputs, *owners]), "output")
        buffers = [buffer for buffer, (owner, _) in owners.items() if name in (None, buffer, owner)]
        arrays = _flattened(value)
        if len(arrays) != len(buffers):
            raise UsageError(f"expected {len(buffers)} output arrays ({', '.join(buffers)}), but got {len(arrays)}")
        found |= dict(zip(buffers, map(placed, arrays), strict=True))
    for buffer, (name, element) in owners.items():
        what, func = f"the output {base_name(buffer)}", graph.funcs[name]
        if buffer not in found:
            raise UsageError(f"no array was given for {what}; add it to outputs")
        _check_array(what, found[buffer], len(func.args))
        array, first = unlabelled(found[buffer].array), found[graph.buffers_of(name)[0]].array
        if np.dtype(array.dtype).newbyteorder("=") != (dtype := dtype_of(func.types[element], what)):
            raise UsageError(f"{what} holds {dtype}, but its array holds {array.dtype}; give it an array of {dtype}")
        if isinstance(array, InFile):
            raise UsageError(
                f"the array for {what} is a file that xarray opened, and writing would not reach that file; "
                "load it first, or open it with zarr or h5py"
            )
        if tuple(array.shape) != tuple(first.shape):
            raise UsageError(f"the elements of {base_name(name)} need one shape, not {first.shape} and {array.shape}")
        is_locked = isinstance(array, np.ndarray) and not array.flags.writeable
        if (
            is_locked
            or getattr(array, "read_only", False)
            or not (hasattr(array, "__setitem__") or type(array) is Unwritten)
        ):
            raise UsageError(f"the array for {what} is read-only; open it for writing")
        if hasattr(array, "__dask_graph__"):
            raise UsageError(f"the array for {what} is a Dask array, which stores nothing; use to_dask")
    return found


def _flattened(value: Any) -> list[Any]:
    return [array for item in value for array in _flattened(item)] if type(value) in (list, tuple) else [value]


def _check_array(what: str, given: Placed, rank: int) -> None:
    array = given.array
    if not all(hasattr(array, attribute) for attribute in ("shape", "dtype", "__getitem__")):
        raise UsageError(f"{what} needs an array with a shape, a dtype and slicing, not a {type(array).__name__}")
    shape = tuple(array.shape)
    if len(shape) < rank or (given.is_buffer and len(shape) > rank):
        raise UsageError(f"{what} has {rank} dimensions, but its array has the shape {shape}")
    if not all(1 <= extent <= MAX_EXTENT for extent in shape):
        raise UsageError(
            f"{what} has the shape {shape}, but Halide's coordinates allow only 1 to {MAX_EXTENT:,} along each axis"
        )


def _rules(graph: Graph, hints: Hints) -> list[tuple[str, Expr]]:
    """Returns the mins and extents that constraints and bound() fix. Strides do not matter, since tiles are copies."""
    rules = [(field, expr) for field, expr in hints.constraints.fields.items() if field.split(".")[-2] != "stride"]
    for name in graph.outputs:
        for bound, buffer in itertools.product(graph.funcs[name].bounds, graph.buffers_of(name)):
            dim = graph.funcs[name].args.index(bound.var)
            parts = {"min": bound.min, "extent": bound.extent}
            rules += [(f"{buffer}.{part}.{dim}", expr) for part, expr in parts.items() if expr]
    return rules


def _boxes(
    given: Mapping[str, Placed],
    orders: Mapping[str, Sequence[int]],
    rules: Sequence[tuple[str, Expr]],
    params: Mapping[str, Scalar],
) -> dict[str, Box]:
    """An array starts at zero, unless it has coordinates of its own or the pipeline says where it starts."""
    boxes = {}
    for name, item in given.items():
        sides = [int(item.array.shape[axis]) for axis in reversed(orders[name])]
        boxes[name] = tuple(itertools.zip_longest(item.origin or (), sides, fillvalue=0))
    mins = [(field.rsplit(".", 2), expr) for field, expr in rules if field.split(".")[-2] == "min"]
    for (name, _, dim), expr in mins * 2:  # one min may be stated in terms of another
        low = value_of(expr, {**params, **fields_of(boxes)})
        if name in given and given[name].origin is None and low is not None:
            boxes[name] = tuple((low if at == int(dim) else old, n) for at, (old, n) in enumerate(boxes[name]))
    return boxes


def _check_rules(
    flow: Dataflow,
    hints: Hints,
    rules: Sequence[tuple[str, Expr]],
    known: Mapping[str, Scalar],
    boxes: Mapping[str, Box],
) -> None:
    for field, expr in rules:
        if field in known and (demanded := value_of(expr, known)) not in (None, known[field]):
            name, part, dim = field.rsplit(".", 2)
            raise UsageError(
                f"the pipeline fixes the {part} of dimension {dim} of {base_name(name)} at {demanded}, but it is "
                f"{known[field]} in an array of the shape {shape_of(boxes[name])}; NumPy's last axis is dimension 0 "
                "unless `axes` says otherwise, as axes='yxc' does for a photograph"
            )
    for name in flow.params & known.keys():
        low, high = hints.constraints.range_of(name, known)
        item = flow.algorithm.graph.inputs.get(name)
        value = np.float32(known[name]) if item and item.type == ("float", 32) else known[name]
        if (low is not None and not value >= low) or (high is not None and not value <= high):
            raise UsageError(f"the Param {base_name(name)} is {known[name]}, outside its range of {low} to {high}")
    if any(value_of(condition, known) == 0 for condition in flow.algorithm.requirements):
        raise UsageError("these arrays and Params fail a requirement that the pipeline states with add_requirement")


def _check_apart(storages: Mapping[str, ArrayAccess], written: Sequence[str]) -> None:
    parts = {name: parts_of(access.array) for name, access in storages.items()}
    for output, other in itertools.product(written, storages):
        array = storages[output].array
        if output != other and (array is storages[other].array or overwrites(array, parts[other])):
            raise UsageError(
                f"the output {base_name(output)} is stored in the same place as {base_name(other)}, so one tile "
                "would overwrite what another needs; give it an array of its own"
            )
