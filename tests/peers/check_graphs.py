"""Checks pna and dimenet, at full size and with random weights, against PyTorch Geometric."""

from unittest import mock

import torch
from workloads import check_close, check_shapes, evaluate, randomized, settings

# PyTorch Geometric still calls TorchScript, which new versions of PyTorch lack.
with mock.patch("torch.jit.script", lambda x: x, create=True):
    from torch_geometric.nn import global_max_pool
    from torch_geometric.nn.models import PNA, DimeNet, dimenet

MOLECULES, ATOMS = 3, 14
FULL = ["--size", "full", "--batch-size", MOLECULES]
OWNERS = torch.arange(MOLECULES).repeat_interleave(ATOMS)


def pna(layers, degrees):
    scalers = ["identity", "amplification", "attenuation"]
    return PNA(9, 64, layers, 1, aggregators=["mean", "min", "max", "std"], scalers=scalers, deg=degrees.bincount())


def check_pna():
    check_shapes("pna", dict(pna(64, torch.tensor([2])).named_parameters()))
    # After 64 layers with no residual path, the prediction would hardly depend on the input.
    arguments = ["pna", *FULL, *settings(layers=4)]
    inputs = {"features": torch.randn(MOLECULES, ATOMS, 9), "bonds": torch.rand(MOLECULES, ATOMS)}
    weights = dict(randomized(pna(4, torch.tensor([2]))).named_parameters())
    ours = evaluate(weights, inputs, *arguments)
    edges = torch.stack([ours["from"], ours["to"]]).long()
    model = pna(4, edges[1].bincount())
    model.load_state_dict(weights, strict=False)
    expected = global_max_pool(model(inputs["features"].flatten(0, 1), edges), OWNERS)
    check_close("pna, predictions", ours["prediction"], expected.flatten())


def radius_graph(places, r, batch, **_):
    """This and the next stand for two compiled packages, by their definitions."""
    is_near = (torch.cdist(places, places) < r) & (batch[:, None] == batch) & ~torch.eye(len(batch), dtype=torch.bool)
    return is_near.nonzero().T


def triplets(edges, **_):
    start, end = edges
    outgoing, incoming = ((start[:, None] == end) & (end[:, None] != start)).nonzero().T
    return end, start, end[outgoing], start[outgoing], start[incoming], incoming, outgoing


def check_dimenet():
    model = DimeNet(64, 1, num_blocks=6, num_bilinear=8, num_spherical=7, num_radial=6, cutoff=10.0)
    check_shapes("dimenet", dict(model.named_parameters()))
    for block in model.output_blocks:
        block.lin.weight.normal_(0, 0.1)
    elements = torch.randint(95, (MOLECULES, ATOMS))
    ours = evaluate(dict(model.named_parameters()), {"elements": elements}, "dimenet", *FULL)
    # In fp32, its formulas for the Bessel functions lose most digits.
    with mock.patch.multiple(dimenet, radius_graph=radius_graph, triplets=triplets):
        expected = model.double()(elements.flatten(), ours["places"].double(), OWNERS)
    check_close("dimenet, predictions", ours["prediction"], expected.flatten())


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        check_pna()
        check_dimenet()
