"""What a GPU would make of a graph, read from TensorFlow's kernel registry. That needs no GPU."""

import functools
import math

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

OPEN_SIZE = 32  # stands for an axis whose size is not known
# TensorFlow replaces these with their functions' bodies, which are walked.
_CALLS = {"PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "While", "StatelessWhile"}
# These only rename a tensor, which is reported where it is made.
_ALIASES = {"Identity", "IdentityN", "Placeholder"}


@functools.cache
def _kernels(op):
    return kernels.get_registered_kernels_for_op(op).kernel


@functools.cache
def _register_xla_kernels():
    tf.function(tf.negative, jit_compile=True, autograph=False)(1.0)


def _attribute(node, name):
    if name in node.attr:
        return node.attr[name]
    return next(x.default_value for x in op_def_registry.get(node.op).attr if x.name == name)


def _accepts(constraint, node):
    value = _attribute(node, constraint.name)
    types = [value.type] if value.HasField("type") else value.list.type
    return set(types) <= set(constraint.allowed_values.list.type)


def _kernel(node, *devices):
    for device in devices:
        for kernel in _kernels(node.op):
            if kernel.device_type == device and all(_accepts(x, node) for x in kernel.constraint):
                return kernel
    return None


def _largest_output(node):
    shapes = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else []
    return max((math.prod(x.size if x.size >= 0 else OPEN_SIZE for x in shape.dim) for shape in shapes), default=0)


def _is_on_the_host(node):
    kernel = _kernel(node, "GPU", "DEFAULT")
    return kernel is None or any(x.name in kernel.host_memory_arg for x in op_def_registry.get(node.op).output_arg)


def _must_compile(owner):
    return "_XlaMustCompile" in owner.attr and owner.attr["_XlaMustCompile"].b


def _walk(nodes, library, compiled, seen):
    """Each node that a call can reach, and whether XLA compiles it."""
    for node in nodes:
        yield node, compiled
        for value in node.attr.values():
            for name in [x.name for x in (value.func, *value.list.func) if x.name in library]:
                inside = compiled or _must_compile(node) or _must_compile(library[name])
                if (name, inside) not in seen:
                    seen.add((name, inside))
                    yield from _walk(library[name].node_def, library, inside, seen)


def nodes_of(graph_def, compiled):
    library = {function.signature.name: function for function in graph_def.library.function}
    return list(_walk(graph_def.node, library, compiled, set()))


def graph_faults(graph_def, large, compiled=False):
    """Every op that is not pinned to the host is judged both as XLA would compile it and as it would run alone."""
    _register_xla_kernels()
    found = set()
    for node, in_xla in nodes_of(graph_def, compiled):
        if node.op in _CALLS | _ALIASES:
            continue
        if node.op in ("VarHandleOp", "ReadVariableOp", "AssignVariableOp"):
            holder = tf.compat.v1.NodeDef(op="VarHandleOp", attr={"dtype": node.attr["dtype"]})
            if not _kernel(holder, "GPU", "DEFAULT"):
                found.add(f"a GPU cannot hold a variable of {tf.as_dtype(node.attr['dtype'].type).name}")
        if in_xla and not _kernel(node, "XLA_GPU_JIT"):
            found.add(f"XLA cannot compile {node.op} for a GPU")
        if "CPU" not in node.device and _largest_output(node) > large and _is_on_the_host(node):
            found.add(f"{node.op} keeps {_largest_output(node)} values in host memory")
    return sorted(found)


def function_faults(function, large):
    return graph_faults(function.graph.as_graph_def(add_shapes=True), large, _must_compile(function.function_def))
