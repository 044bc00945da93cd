"""Lightning's trainer, with the commands' choice of devices and precision."""

from typing import Any, Literal

import lightning
import torch
from lightning.fabric.plugins.precision.precision import _PRECISION_INPUT
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import ClusterEnvironment

from seqknobs.callbacks.required import check_strategy
from seqknobs.devices import choose_device, choose_precision
from seqknobs.evaluation.launchers import as_input_error, check_launch, cluster_environments, launched_processes

_DEVICE_NAMES = {"auto": None, "gpu": "cuda", "cuda": "cuda", "cpu": "cpu"}


class Trainer(lightning.Trainer):
    def __init__(
        self,
        *,
        accelerator: str | Accelerator = "auto",
        devices: list[int] | str | int | None = None,
        num_nodes: int | None = None,
        precision: _PRECISION_INPUT | Literal["auto"] | None = None,
        **options: Any,
    ) -> None:
        """Customize every aspect of training via flags.

        Args:
            accelerator: cpu or cuda. `auto` takes a CUDA GPU if there is one.
            devices: For each node: a number, a list of GPUs, or `auto` for all. By default 1, or as many processes as
                torchrun or SLURM started.
            num_nodes: By default 1, or as many as torchrun or SLURM started.
            precision: By default 32-true. `auto` is bf16-mixed where the device has fast bfloat16, and else 32-true.
        """
        check_strategy(options.get("strategy", "auto"))
        device = torch.device("meta")  # stands for an accelerator that we know nothing about
        if accelerator in _DEVICE_NAMES:
            # Lightning's `auto` would choose Apple's GPUs, which lack the float64 that sampling and validation use.
            device = choose_device(_DEVICE_NAMES[str(accelerator)])
            accelerator = device.type
        launched_devices, launched_nodes = launched_processes()
        devices, num_nodes = (launched_devices if devices is None else devices), num_nodes or launched_nodes
        plugins = options.get("plugins") or []
        plugins = plugins if isinstance(plugins, list) else [plugins]
        if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
            options["plugins"] = [*plugins, *cluster_environments(num_nodes)]
        chosen = choose_precision(device) if precision == "auto" else precision
        with as_input_error(f"Cannot start the trainer, with `devices` {devices} and `num_nodes` {num_nodes}"):
            super().__init__(accelerator=accelerator, devices=devices, num_nodes=num_nodes, precision=chosen, **options)
            if self.strategy.launcher:
                check_launch(self.strategy, self.num_devices, num_nodes)
