"""Turns a classifier into a trunk, by editing the graph of its layers."""

import operator
from collections.abc import Callable
from typing import Any

from timm.layers import get_notrace_functions, is_notrace_module
from torch import Tensor, fx, nn

from frcnn.model.layers import Conv, convolve_and_pool


class _Tracer(fx.Tracer):
    """Records a network as a graph of plain layers, and remembers which node each module ends with."""

    def __init__(self) -> None:
        super().__init__(autowrap_functions=(*get_notrace_functions(), convolve_and_pool))
        self.outputs: dict[str, fx.Node] = {}

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return (
            isinstance(module, nn.BatchNorm2d)
            or is_notrace_module(type(module))
            or super().is_leaf_module(module, name)
        )

    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = args[0] if isinstance(module, nn.Identity) else super().call_module(module, forward, args, kwargs)
        if isinstance(result, fx.Proxy):
            self.outputs[self.path_of_module(module)] = result.node
        return result


def cut(network: nn.Module, taps: list[str], frozen: list[str]) -> fx.GraphModule:
    """The part of the network that leads to the `taps`, with no training up to the last of the `frozen` modules."""
    tracer = _Tracer()
    graph = tracer.trace(network)
    graph.output_node().args = ([tracer.outputs[name] for name in taps],)
    last = max(tracer.outputs[name] for name in taps)
    for node in reversed(graph.nodes):
        if node > last and node.op != "output":
            graph.erase_node(node)
        elif frozen and node <= tracer.outputs[frozen[-1]] and (layer := _layer(network, node)):
            layer.requires_grad_(False)
    vars(tracer).clear()  # it is part of a cycle, which would keep the rest of the classifier in memory
    return fx.GraphModule(network, graph)


def fuse(body: fx.GraphModule) -> list[Conv]:
    """Make one `Conv` of each run of convolution, batch norm, residual sum and ReLU. Returns them in order."""

    def follower(node: fx.Node) -> fx.Node | None:
        return next(iter(node.users)) if len(node.users) == 1 else None

    def absorb(node: fx.Node, after: fx.Node) -> None:
        after.prepend(node)
        after.replace_all_uses_with(node)
        body.graph.erase_node(after)

    convs = []
    for node in list(body.graph.nodes):
        plain = _layer(body, node)
        if isinstance(plain, nn.MaxPool2d) and _halves(plain):
            _join_to_pool(body, node)
        if type(plain) is not nn.Conv2d or plain.padding_mode != "zeros" or isinstance(plain.padding, str):
            continue
        geometry = {name: getattr(plain, name) for name in ("stride", "padding", "dilation", "groups")}
        conv = Conv(plain.in_channels, plain.out_channels, plain.kernel_size, **geometry)
        conv.weight, conv.bias = plain.weight, plain.bias
        body.add_submodule(node.target, conv)
        convs.append(conv)
        if (after := follower(node)) and isinstance(norm := _layer(body, after), nn.BatchNorm2d):
            conv.scale, shift = fold_norm(norm.state_dict(), norm.eps, conv.bias)
            conv.bias = nn.Parameter(shift, requires_grad=False)
            activation = getattr(norm, "act", nn.Identity())  # timm's norms may end in one
            body.add_submodule(str(after.target), activation)
            if isinstance(activation, nn.Identity):
                absorb(node, after)
        if (after := follower(node)) and after.target is operator.add:
            residual = after.args[after.args[0] is node]
            if isinstance(residual, fx.Node) and max(residual.users) is after and residual not in node.args:
                absorb(node, after)
                node.args = (*node.args, residual)
        if (after := follower(node)) and isinstance(_layer(body, after), nn.ReLU):
            conv.relu = True
            absorb(node, after)
    body.delete_all_unused_submodules()
    body.recompile()
    return convs


def _halves(pool: nn.MaxPool2d) -> bool:
    return (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode) == (2, 2, 0, 1, False)


def _join_to_pool(body: fx.GraphModule, pool: fx.Node) -> None:
    """Make one step of a pooling and the plain 3×3 convolutions that lead only to it."""
    source: Any = pool.args[0]
    chain = []
    while len(source.users) == len(source.args) == 1 and isinstance(conv := _layer(body, source), Conv) and conv.plain:
        chain.append(source)
        source = source.args[0]
    if chain:
        with body.graph.inserting_before(pool):
            convs = [body.graph.get_attr(node.target) for node in reversed(chain)]
            pool.replace_all_uses_with(body.graph.call_function(convolve_and_pool, (source, *convs)))
        for node in pool, *chain:
            body.graph.erase_node(node)


def fold_norm(norm: dict[str, Tensor], eps: float, bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The scale and shift that a batch norm, with these fixed statistics, applies to a convolution with this bias."""
    scale = norm["weight"] * (norm["running_var"] + eps).rsqrt()
    return scale, norm["bias"] + scale * ((0 if bias is None else bias.detach()) - norm["running_mean"])


def _layer(root: nn.Module, node: fx.Node) -> nn.Module | None:
    return root.get_submodule(str(node.target)) if node.op == "call_module" else None
