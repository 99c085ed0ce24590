"""A snapshot lists every mutable object below some roots by its path, with a shallow copy of its content.

Building a model again from the same seed gives the same paths, so a checkpoint stores only the contents that changed.
"""

import pickle
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinMethodType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from headway_workers.core.state import contents
from headway_workers.core.state.contents import MAX_COPIED_BYTES, SCALAR_TYPES, GlobalVariable, TensorContent
from headway_workers.core.state.copy_on_write import clone_lazily, is_copy_on_write
from headway_workers.core.state.pickling import dump_state, load_state
from headway_workers.core.state.traversal import iter_children
from headway_workers.plugin_error import PluginError

# Most nodes are a module's empty hook containers, which take a fast path. The values are shared, and never modified.
_EMPTY_CONTENTS: dict[type, Any] = {dict: {}, OrderedDict: {}, set: [], list: []}


class StateSnapshot:
    """The state below `roots` at one moment.

    Objects in `excluded` and instances of `excluded_types` are not traversed. Of the tensors in `saved_elsewhere`, only
    `requires_grad` is tracked.
    """

    def __init__(
        self,
        roots: Mapping[str, Any],
        excluded: Iterable[Any] = (),
        saved_elsewhere: Iterable[Tensor] = (),
        excluded_types: tuple[type, ...] = (Dataset,),
    ) -> None:
        self._saved_elsewhere = set(map(id, saved_elsewhere))
        self._nodes: dict[str, Any] = {}
        self._contents: dict[str, Any] = {}
        self.tensor_references: list[tuple[str, Tensor]] = []  # every path to a tensor, not only the first
        self._visited_keys: set[object] = set(map(id, excluded))
        self._excluded_types = excluded_types
        self.add_roots(roots)

    def add_roots(self, roots: Mapping[str, Any], max_copied_bytes: float = MAX_COPIED_BYTES) -> None:
        """Add the current state of the objects below `roots` that are not in the snapshot yet."""
        for root in roots.items():
            queue = deque([root])
            while queue:
                path, node = queue.popleft()
                if type(node) in _EMPTY_CONTENTS and not node:
                    if id(node) not in self._visited_keys:
                        self._visited_keys.add(id(node))
                        self._contents[self._register_node(path, node)] = _EMPTY_CONTENTS[type(node)]
                    continue
                if isinstance(node, Tensor):
                    self.tensor_references.append((path, node))
                key = (id(node.namespace), node.name) if isinstance(node, GlobalVariable) else id(node)
                if key in self._visited_keys or contents.is_scalar(node) or isinstance(node, self._excluded_types):
                    continue
                self._visited_keys.add(key)
                children = self._add_node(path, node, max_copied_bytes)
                queue.extend((path + suffix, child) for suffix, child in children if type(child) not in SCALAR_TYPES)
        self._untrack_covered_tensors()

    def _untrack_covered_tensors(self) -> None:
        """A large tensor that a trainable parameter wraps is restored through that parameter's copy."""
        tensors = {path: content for path, content in self._contents.items() if isinstance(content, TensorContent)}
        uncopied_paths = [path for path, content in tensors.items() if content.version > -1 and content.values is None]
        addresses = {path: contents.get_storage_address(self._nodes[path]) for path in tensors if uncopied_paths}
        copied_addresses = {address for path, address in addresses.items() if tensors[path].values is not None} - {None}
        for path in uncopied_paths:
            if addresses[path] in copied_addresses:
                self._contents[path] = tensors[path]._replace(version=-1)

    def find_shared_objects(self, other: "StateSnapshot") -> list[Any]:
        """Return the objects that are in both snapshots, and the tensors that share storage with `other`."""
        object_ids = set(map(id, other._nodes.values()))
        addresses = {contents.get_storage_address(tensor) for _, tensor in other.tensor_references} - {None}
        tensors = (node for node in self._nodes.values() if isinstance(node, Tensor))
        object_ids |= {id(tensor) for tensor in tensors if contents.get_storage_address(tensor) in addresses}
        return [node for node in self._nodes.values() if id(node) in object_ids]

    def _register_node(self, path: str, node: Any) -> str:
        """Store `node` under `path`, with a suffix if that is taken, and return the resulting path."""
        while path in self._nodes:  # an object and its `__dict__`, or a variable and its value
            path += "/"
        self._nodes[path] = node
        return path

    def _add_node(self, path: str, node: Any, max_bytes: float) -> Iterable[tuple[str, Any]]:
        path = self._register_node(path, node)
        content = self._read_node(node, max_bytes)
        if content is not None:
            self._contents[path] = content
        return iter_children(node, content)

    def _read_node(self, node: Any, max_bytes: float) -> Any:
        return self._read_tensor(node, max_bytes) if isinstance(node, Tensor) else contents.read_content(node)

    def _read_tensor(self, tensor: Tensor, max_bytes: float) -> TensorContent:
        if id(tensor) in self._saved_elsewhere:
            return TensorContent(tensor.requires_grad, -1, None, contents.get_hooks(tensor))
        is_dense = tensor.layout is torch.strided and not (tensor.is_meta or nn.parameter.is_lazy(tensor))
        values = None
        if is_dense and is_copy_on_write(tensor):
            values = clone_lazily(tensor)
        elif is_dense and (tensor.requires_grad or tensor.nbytes <= max_bytes):
            values = tensor.detach().clone()
        return TensorContent(tensor.requires_grad, contents.get_version(tensor), values, contents.get_hooks(tensor))

    def _has_changed(self, path: str) -> bool:
        node, previous = self._nodes[path], self._contents[path]
        if previous is _EMPTY_CONTENTS.get(type(node)):
            return bool(node)
        if isinstance(node, Tensor):
            has_same_hooks = contents.are_same_items(contents.get_hooks(node), previous.hooks)
            if node.requires_grad != previous.requires_grad or not has_same_hooks:
                return True
            if previous.values is None:
                return previous.version not in (-1, contents.get_version(node))
            return not contents.are_equal_tensors(node, previous.values)
        current = contents.read_content(node)
        if isinstance(current, dict):
            return not contents.are_same_items([*current, *current.values()], [*previous, *previous.values()])
        return not contents.are_same_items(current, previous) if isinstance(current, list) else current != previous

    def _find_changed_paths(self) -> list[str]:
        return list(filter(self._has_changed, self._contents))

    def find_change(self) -> str | None:
        """Return the path of the first object that has changed since the snapshot, or None."""
        for path in self._find_changed_paths():
            previous, current = self._contents[path], contents.read_content(self._nodes[path])
            if isinstance(current, dict):
                for key, value in current.items():
                    if key not in previous or not contents.are_same_items([value], [previous[key]]):
                        return format_path(f"{path}.{key}" if isinstance(key, str) else path)
            return format_path(path)
        return None

    def find_difference(self, other: "StateSnapshot") -> str | None:
        """Return the path of the first object that differs in `other`, a snapshot of another model instance."""
        for path in self._contents | other._contents:
            first, second = self._contents.get(path), other._contents.get(path)
            if isinstance(first, TensorContent) and isinstance(second, TensorContent):
                if first.values is None or second.values is None:
                    is_equal = first.version == second.version == -1 or self._nodes[path] is other._nodes[path]
                else:
                    is_equal = contents.are_equal_tensors(first.values, second.values)
            else:
                is_equal = _summarize_content(first) == _summarize_content(second)
            if not is_equal:
                return format_path(path)
        return None

    def find_iterator(self) -> str | None:
        """Return the path of the first iterator, if any. An iterator's position cannot be saved or restored."""
        iterators = (path for path, node in self._nodes.items() if isinstance(node, Iterator))
        return next((format_path(path) for path in iterators if not hasattr(self._nodes[path], "write")), None)

    def restore(self) -> None:
        """Undo every change since the snapshot."""
        for path in self._find_changed_paths():
            node, content = self._nodes[path], self._contents[path]
            is_uncopied = isinstance(node, Tensor) and content.values is None
            if is_uncopied and content.version not in (-1, contents.get_version(node)):
                raise PluginError(
                    f"{format_path(path)} is modified during evaluation or shared between runs, and is sparse or "
                    f"larger than {MAX_COPIED_BYTES >> 20} MiB, so the change cannot be undone. "
                    "Create it inside model(), and modify it only in training mode."
                )
            contents.write_content(node, content)

    def dump_changes(self) -> memoryview | None:
        """Serialize the changes since the snapshot. Return None if there are none."""
        changes = {path: self._read_node(self._nodes[path], float("inf")) for path in self._find_changed_paths()}
        if not changes:
            return None
        try:
            return dump_state(changes, self._nodes)
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            names = ", ".join(dict.fromkeys(map(format_path, changes)))
            raise PluginError(f"The state in {names} cannot be saved in a checkpoint: {error}") from None

    def load_changes(self, data: bytes, device: torch.device) -> None:
        """Apply the result of `dump_changes` from another instance of the same model."""
        for path, content in load_state(data, self._nodes, device).items():
            contents.write_content(self._nodes[path], content)
            if isinstance(content, TensorContent) and content.values is not None:
                torch.autograd.graph.increment_version(self._nodes[path])  # a large tensor is tracked by its version


def format_path(path: str) -> str:
    """Return a snapshot's path as the attribute access in user code."""
    for segment in ("._modules", "._parameters", "._buffers", ".__class__", "/"):
        path = path.replace(segment, "")
    return path


def _summarize_content(content: Any) -> Any:
    """Return `content` with each object replaced by its name, for comparison across model instances."""
    if isinstance(content, dict):
        content = [*content, *content.values()]
    if isinstance(content, list | tuple):
        return [_summarize_content(item) if type(item) is tuple else _get_label(item) for item in content]
    return content


def _get_label(value: Any) -> str:
    if contents.is_scalar(value):
        return repr(value)
    return (value if isinstance(value, FunctionType | BuiltinMethodType | type) else type(value)).__qualname__
