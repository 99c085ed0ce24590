"""Object graph traversal. Functions and classes are traversed only if they are user-defined."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from types import SimpleNamespace as Namespace
from typing import Any

from torch import Tensor, nn

from headway_workers.core.state.contents import AttributeSet, GlobalVariable
from headway_workers.core.user_code import get_referenced_names, is_user_class, is_user_module

MAX_TRAVERSED_LENGTH = 4096  # a longer container is data: its items are tracked, but not their contents


def _iter_function_children(function: FunctionType) -> Iterator[tuple[str, Any]]:
    if not is_user_module(function.__globals__):
        yield ".__wrapped__", getattr(function, "__wrapped__", None)  # a library's decorator on a user's function
        return
    yield "", vars(function)
    yield ".__defaults__", function.__defaults__
    yield ".__kwdefaults__", function.__kwdefaults__
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield f".{name}", cell
    names = get_referenced_names(function.__code__)
    modules = [value for name in names if isinstance(value := function.__globals__.get(name), ModuleType)]
    for namespace in (function.__globals__, *filter(is_user_module, map(vars, modules))):
        prefix = "" if namespace is function.__globals__ else f".{namespace['__name__']}"
        yield from ((f"{prefix}.{name}", GlobalVariable(namespace, name)) for name in names)


def iter_children(node: Any, content: Any) -> Iterable[tuple[str, Any]]:
    """Yield the objects that `node` refers to, as (path suffix, object) pairs."""
    if isinstance(node, dict | list | deque | tuple) and len(node) > MAX_TRAVERSED_LENGTH:
        return ()
    if isinstance(content, dict):
        items = enumerate(content.items())
        return ((f".{key}" if isinstance(key, str) else f"[{index}]", value) for index, (key, value) in items)
    if isinstance(node, Tensor):
        return [("", vars(node)), *((".hooks", hooks) for hooks in content.hooks)]
    if isinstance(node, GlobalVariable | CellType):
        return [("", content[0])]
    if isinstance(node, list | deque | tuple):
        return ((f"[{index}]", value) for index, value in enumerate(node))
    if content is not None or isinstance(node, ModuleType):
        return ()
    if isinstance(node, FunctionType):
        return _iter_function_children(node)
    if isinstance(node, type):
        bases = [(f".{base.__name__}", base) for base in node.__bases__]
        return [("", AttributeSet(node)), *bases] if is_user_class(node) else ()
    if isinstance(node, MethodType | BuiltinMethodType | staticmethod | classmethod | property | partial):
        names = ("__self__", "__func__", "fget", "func", "args", "keywords")
        return [(f".{name}", getattr(node, name, None)) for name in names]
    return _iter_instance_children(node)


def _iter_instance_children(instance: Any) -> Iterator[tuple[str, Any]]:
    cls = type(instance)
    if is_user_defined := is_user_class(cls):
        yield ".__class__", cls
        members = (item for base in cls.__mro__[:-1] for item in vars(base).items())
        if slots := tuple(name for name, member in members if isinstance(member, MemberDescriptorType)):
            yield ".__slots__", AttributeSet(instance, slots)
    # The internals of loggers, locks, files and the compiler are not part of a run.
    is_internal = cls.__module__.partition(".")[0] in sys.stdlib_module_names or cls.__module__.startswith("torch._")
    if is_user_defined or not is_internal or isinstance(instance, nn.Module | Namespace) or cls.__name__ == "Namespace":
        yield "", getattr(instance, "__dict__", None)
