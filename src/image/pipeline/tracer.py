"""Runs a dali.py against a stand-in for `nvidia.dali`, which only records what is called.

The arguments are the file and a time limit in seconds. Descriptor 3 gets "G" and the pipeline,
serialized as DALI would, or "E" and a message. Whether an operator is supported is for the reader
of that pipeline to say. This needs nothing but Python.
"""

import enum
import functools
import itertools
import os
import signal
import struct
import sys
import traceback
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn

RESULT_DESCRIPTOR = 3
MOST_MESSAGE_LETTERS = 2000

TYPE_NAMES = "UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FLOAT16 FLOAT FLOAT64 BOOL STRING"
FILTER_NAMES = ["NN", "LINEAR", "CUBIC", "LANCZOS3", "TRIANGULAR", "GAUSSIAN"]
ENUMS: dict[str, Any] = {
    name: enum.IntEnum(name, members, start=start)
    for name, members, start in [
        ("DALIDataType", f"NO_TYPE {TYPE_NAMES}", -1),
        ("DALIImageType", "RGB BGR GRAY YCbCr ANY_DATA", 0),
        ("DALIInterpType", " ".join(f"INTERP_{name}" for name in FILTER_NAMES), 0),
    ]
}
DataType = ENUMS["DALIDataType"]
# As NumPy spells them.
TYPES = {kind.name.lower(): kind for kind in DataType} | {"float32": DataType.FLOAT}
FLOATS = {DataType.FLOAT16, DataType.FLOAT, DataType.FLOAT64}
NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32"}

# All but the batch size and the outputs' types tune DALI's executor.
PIPELINE_SETTINGS = {
    *("batch_size", "output_dtype", "output_ndim", "output_layout", "num_threads", "device_id"),
    *("seed", "exec_pipelined", "exec_async", "exec_dynamic", "experimental_exec_dynamic"),
    *("prefetch_queue_depth", "bytes_per_sample", "set_affinity", "max_streams", "concurrency"),
    *("default_cuda_stream_priority", "stream_policy", "enable_memory_stats", "py_num_workers"),
    *("py_start_method", "py_callback_pickler", "enable_conditionals", "enable_checkpointing"),
}


class PipelineError(Exception):
    """Its message is shown without its type."""


def is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "tolist")


def type_of(value: Any) -> Any:
    if is_array(value):
        name = str(value.dtype).removeprefix("torch.")
        return TYPES[NARROWED.get(name, name) if value.shape else name]
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | float) or is_array(item) for item in items):
        raise PipelineError(f"{value!r:.60} cannot be a constant")
    if all(isinstance(item, bool) for item in items):
        return DataType.BOOL
    return DataType.INT32 if all(hasattr(item, "__index__") for item in items) else DataType.FLOAT


class ScalarConstant:
    def __init__(self, value: Any, dtype: Any = None) -> None:
        self.dtype = type_of(value) if dtype is None else dtype
        self.value = float(value) if self.dtype in FLOATS else int(value)

    def __getattr__(self, name: str) -> Callable[[], "ScalarConstant"]:
        if name not in TYPES:
            raise AttributeError(name)
        return lambda: ScalarConstant(self.value, TYPES[name])


class DataNode:
    """The result of one operator. It needs no pipeline, since constants are made outside any."""

    numbers = itertools.count()
    __array_ufunc__ = None  # or NumPy would apply `array * node` to each element

    def __init__(self, operation: str, inputs: Any, arguments: dict[str, Any]) -> None:
        self.operation = operation
        self.inputs = [as_node(value) for value in inputs]
        self.arguments = {
            name: as_node(value) if is_array(value) and value.shape else value
            for name, value in arguments.items()
            if value is not None
        }
        self.number = next(self.numbers)
        title = operation.rpartition(".")[2].title().replace("_", "")
        self.name = str(self.arguments.pop("name", f"__{title}_{self.number}"))
        frame = sys._getframe()
        while frame.f_globals is globals() and frame.f_back:
            frame = frame.f_back
        self.arguments["_origin_stack_filename"] = frame.f_code.co_filename
        self.arguments["_origin_stack_lineno"] = frame.f_lineno

    def gpu(self) -> "DataNode":
        return self

    cpu = gpu

    def __getitem__(self, _: Any) -> "DataNode":
        return DataNode("tensor_subscript", [self], {})

    def __iter__(self) -> NoReturn:
        raise PipelineError(f"fn.{self.operation} is not supported with several outputs")

    def __bool__(self) -> NoReturn:
        raise PipelineError("a condition on the result of an operator is not supported")


def constant_node(value: Any, dtype: Any = None, shape: Any = None, **arguments: Any) -> DataNode:
    if isinstance(value, ScalarConstant):
        value, dtype = value.value, value.dtype if dtype is None else dtype
    own_type = type_of(value)
    if is_array(value):
        own_shape, items = list(value.shape), value.reshape(-1).tolist()
    elif isinstance(value, list | tuple):
        own_shape, items = [len(value)], list(value)
    else:
        own_shape, items = [], [value]
    arguments["fdata" if own_type in FLOATS else "idata"] = items
    arguments["shape"] = own_shape if shape is None else shape
    arguments["dtype"] = own_type if dtype is None else dtype
    return DataNode("constant", [], arguments)


def constant(
    value: Any, dtype: Any = None, shape: Any = None, layout: Any = None, **arguments: Any
) -> DataNode | ScalarConstant:
    has_axes = isinstance(value, list | tuple) or (is_array(value) and value.shape)
    if has_axes or shape or layout or arguments:
        return constant_node(value, dtype, shape, layout=layout, **arguments)
    return ScalarConstant(value, dtype)


def as_node(value: Any) -> DataNode:
    return value if isinstance(value, DataNode) else constant_node(value)


def arithmetic(function: str, *operands: Any) -> DataNode:
    terms = " ".join(f"&{index}" for index in range(len(operands)))
    return DataNode("arithmetic_generic_op", operands, {"expression_desc": f"{function}({terms})"})


def overload_operators() -> None:
    def define(method: str, function: str, order: int) -> None:
        setattr(DataNode, method, lambda *operands: arithmetic(function, *operands[::order]))

    renamed = {"truediv": "fdiv", "floordiv": "div", "neg": "minus", "pos": "plus"}
    renamed |= {"le": "leq", "ge": "geq", "ne": "neq"}
    renamed |= {name: f"bit_{name}" for name in ("and", "or", "xor")}
    for method in [*renamed, "add", "sub", "mul", "pow", "mod", "eq", "lt", "gt"]:
        define(f"__{method}__", renamed.get(method, method), 1)
        define(f"__r{method}__", renamed.get(method, method), -1)


def call_operator(operation: str, *inputs: Any, **arguments: Any) -> Any:
    if operation in ("external_source", "ExternalSource") and inputs:
        return DataNode(operation, [], arguments | {"source": "a function"})
    if inputs and isinstance(inputs[0], list) and any(isinstance(x, DataNode) for x in inputs[0]):
        return [DataNode(operation, [first, *inputs[1:]], arguments) for first in inputs[0]]
    return DataNode(operation, inputs, arguments)


class Namespace(ModuleType):
    """Has every name. Calling one calls `action` with its path."""

    def __init__(self, action: Callable[..., Any], path: str = "") -> None:
        super().__init__(path)
        self.__action, self.__dotted = action, path

    def __getattr__(self, name: str) -> "Namespace":
        if name.startswith("__"):
            raise AttributeError(name)
        return Namespace(self.__action, f"{self.__dotted}.{name}".lstrip("."))

    def __call__(self, /, *inputs: Any, **arguments: Any) -> Any:
        return self.__action(self.__dotted, *inputs, **arguments)


class Pipeline:
    def __init__(self, outputs: Any, settings: dict[str, Any]) -> None:
        if outputs is None or (isinstance(outputs, list | tuple) and not outputs):
            raise PipelineError("the pipeline's function returns nothing")
        listed = outputs if isinstance(outputs, list | tuple) else [outputs]
        self.outputs = [as_node(output) for output in listed]
        self.settings = settings

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise PipelineError(
            f"`{name}` of a pipeline is not supported, since the file is read without DALI; "
            'move the call under `if __name__ == "__main__":`'
        )


def pipeline_def(function: Any = None, **settings: Any) -> Any:
    for name in settings.keys() - PIPELINE_SETTINGS:
        raise PipelineError(f"the argument `{name}` of pipeline_def is not supported")
    if function is None:
        return functools.partial(pipeline_def, **settings)

    @functools.wraps(function)
    def build(*values: Any, **named: Any) -> Pipeline:
        own = {name: named.pop(name) for name in named.keys() & PIPELINE_SETTINGS}
        return Pipeline(function(*values, **named), settings | own)

    vars(build)["is_pipeline_def"] = True
    return build


marked_functions: list[Callable[[], Pipeline]] = []


def autoserialize(function: Any) -> Any:
    if not hasattr(function, "is_pipeline_def"):
        raise PipelineError("@autoserialize must stand above @pipeline_def")
    marked_functions.append(function)
    return function


def install_stand_in() -> None:
    def add(name: str, module: ModuleType | None = None, **members: Any) -> None:
        module = sys.modules[name] = module or ModuleType(name)
        vars(module).update(members, __path__=[])
        if "." in name:
            parent, _, own_name = name.rpartition(".")
            setattr(sys.modules[parent], own_name, module)

    def operator_class(operation: str, **arguments: Any) -> Any:
        return functools.partial(call_operator, operation, **arguments)

    overload_operators()
    pipelines = {"pipeline_def": pipeline_def, "Pipeline": Pipeline, "DataNode": DataNode}
    members = {member.name: member for kind in ENUMS.values() for member in kind}
    layouts = {"NHWC": "HWC", "NCHW": "CHW", "SAME": ""}
    add("nvidia")
    add("nvidia.dali", None, newaxis=None, **pipelines)
    add("nvidia.dali.pipeline", None, **pipelines)
    add("nvidia.dali.pipeline.experimental", pipeline_def=pipeline_def)
    add("nvidia.dali.data_node", DataNode=DataNode)
    add("nvidia.dali.plugin")
    add("nvidia.dali.plugin.triton", autoserialize=autoserialize)
    constants = {"Constant": constant, "ScalarConstant": ScalarConstant}
    add("nvidia.dali.types", None, **ENUMS, **members, **layouts, **constants)
    add("nvidia.dali.math", Namespace(arithmetic))
    add("nvidia.dali.ops", Namespace(operator_class))
    for path in ("", "decoders", "experimental", "experimental.decoders"):
        add(f"nvidia.dali.fn.{path}".rstrip("."), Namespace(call_operator, path))


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode(errors="replace") if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def argument_fields(value: Any) -> Iterator[bytes]:
    items: Any = value if isinstance(value, list | tuple | range) else [value]
    for item in items:
        plain = item.tolist() if is_array(item) else item
        plain = plain.value if isinstance(plain, ScalarConstant) else plain
        if isinstance(plain, float):
            yield field(3, struct.pack("f", plain))
        elif isinstance(plain, int):
            yield field(4, int(plain))
        else:
            yield field(5, plain if isinstance(plain, str) else f"<{type(plain).__name__}>")


def serialized_node(node: DataNode) -> bytes:
    fields = [field(1, node.operation), field(3, field(1, node.name)), field(5, node.name)]
    fields += [field(2, field(1, each.name)) for each in node.inputs]
    for name, value in node.arguments.items():
        if isinstance(value, DataNode):
            fields.append(field(2, field(1, value.name) + field(4, name)))
        else:
            fields.append(field(4, b"".join([field(1, name), *argument_fields(value)])))
    return b"".join(fields)


def serialized(pipeline: Pipeline) -> bytes:
    needed: dict[int, DataNode] = {}
    waiting = list(pipeline.outputs)
    while waiting:
        node = waiting.pop()
        if isinstance(node, DataNode) and node.number not in needed:
            needed[node.number] = node
            waiting += [*node.inputs, *node.arguments.values()]

    def declared(setting: str, index: int) -> int:
        value = pipeline.settings.get(setting)
        if isinstance(value, list | tuple):
            if len(value) != len(pipeline.outputs):
                raise PipelineError(f"`{setting}` must have an entry for each output")
            value = value[index]
        return -1 if value is None else int(value)

    fields = [field(2, int(pipeline.settings.get("batch_size") or 0))]
    fields += [field(5, serialized_node(needed[number])) for number in sorted(needed)]
    for index, output in enumerate(pipeline.outputs):
        kind = field(5, declared("output_dtype", index)) + field(6, declared("output_ndim", index))
        fields.append(field(7, field(1, output.name) + kind))
    return b"".join(fields)


def trace(path: str) -> bytes:
    install_stand_in()
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    sys.argv = [path]
    module = sys.modules["dali_model"] = ModuleType("dali_model")
    module.__file__ = path
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), vars(module))
    if len(marked_functions) != 1:
        names = ", ".join(function.__name__ for function in marked_functions) or "none"
        raise PipelineError(f"exactly one function must have @autoserialize, and it has {names}")
    return serialized(marked_functions[0]())


def describe(error: BaseException, path: str) -> str:
    """Names the innermost line that is in the model's own folder."""
    folder = os.path.dirname(os.path.abspath(path)) + os.sep
    calls = [(call.filename, call.lineno) for call in traceback.extract_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, SyntaxError):
        calls.append((error.filename or path, error.lineno))
        text = error.msg
    place = path
    for file, line in calls:
        if line and not file.startswith("<") and os.path.abspath(file).startswith(folder):
            place = f"{file}, line {line}"
    kind = "" if isinstance(error, PipelineError) else f"{type(error).__name__}: "
    return f"{place}: {kind}{text}"[:MOST_MESSAGE_LETTERS]


def main() -> None:
    path, seconds = sys.argv[1:]
    signal.alarm(int(float(seconds)) + 5)  # in case the server is gone by then
    os.set_inheritable(RESULT_DESCRIPTOR, False)
    try:
        result = b"G" + trace(path)
    except BaseException as error:
        result = b"E" + describe(error, path).encode(errors="replace")
    # The descriptor closes with the process, which waits for no thread that the file has left.
    with open(RESULT_DESCRIPTOR, "wb", closefd=False) as file:
        file.write(result)
    os._exit(0)


if __name__ == "__main__":
    main()
