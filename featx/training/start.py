"""A network's first weights: random, or from a file."""

from torch import nn

from featx.console import note
from featx.errors import FeatxError, option
from featx.models.catalogue import MODELS
from featx.models.checkpoints import fitting, read_state
from featx.models.networks import Network
from featx.training.job import Job


def first_network(job: Job, outputs: int) -> Network:
    network = Network(MODELS[job.model], job.size, outputs, job.width)
    _randomise(network, job)
    if job.init:
        usable = fitting(read_state(job.init), network)
        if not usable:
            raise FeatxError(
                f"No weights in {job.init} fit {job.model}. Name their model with "
                f"{option('model')}."
            )
        network.load_state_dict(usable, strict=False)
        note(f"Took {len(usable)} of {len(network.state_dict())} tensors from {job.init}.")
        lacking = network.features.state_dict(prefix="features.").keys() - usable
        if job.freeze and lacking:
            raise FeatxError(
                f"{option('freeze', 'conv')} would keep {min(lacking)}, which {job.init} lacks."
            )
    network.features.requires_grad_(not job.freeze)
    return network


def _randomise(network: Network, job: Job) -> None:
    if not MODELS[job.model].he_init:
        return
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer in layers:
        assert layer.bias is not None
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
    if MODELS[job.model].std[0] < 0.01:
        # Inputs are 60 times the usual size. Every layer takes a share of scaling them down, as
        # with the paper's small weights; the first alone would get huge steps for its size.
        for layer in layers:
            layer.weight.data *= 60 ** (-1 / len(layers))
    layers[-1].weight.data *= 0.3
