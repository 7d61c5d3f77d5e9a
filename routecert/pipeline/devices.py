"""Naming the device, and refusing a GPU that torch cannot use."""

import os

import torch

from routecert.errors import InputError

_REMEDY = (
    "run `make setup TORCH=cu126`, or install that build of torch yourself. "
    "To go on without the card, add --trainer.accelerator cpu."
)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)} ({device})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})" if device.type == "cpu" else str(device)


def start_card(device: torch.device) -> tuple[tuple[int, int], str]:
    """Its capability and name. Torch counts cards under any driver, and fails only on using one."""
    try:
        return torch.cuda.get_device_capability(device), torch.cuda.get_device_name(device)
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"This torch build, for CUDA {torch.version.cuda}, cannot start the GPU: {cause}. "
            f"CUDA 13 needs driver 580, and CUDA 12 needs 525. Update the driver, or {_REMEDY}"
        ) from None


def check_card(capability: tuple[int, int], name: str, architectures: list[str]) -> None:
    """Torch sees a card that its build has no kernels for, and fails only at the first one."""
    for architecture in architectures:
        kind, _, number = architecture.partition("_")
        built = divmod(int(number.rstrip("af")), 10)
        # Machine code runs within its major version; PTX is compiled for anything newer.
        if built <= capability and (kind == "compute" or built[0] == capability[0]):
            return
    raise InputError(
        f"This torch build has no kernels for the {name}, "
        f"whose compute capability is {capability[0]}.{capability[1]}. "
        f"A V100 needs the CUDA 12.6 build: {_REMEDY}"
    )


def check_gpu_is_used(device: torch.device, accelerator: object) -> None:
    """A job that holds a GPU must not spend its hours on the CPU unasked."""
    allotted = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")
    if allotted and os.environ.get("CUDA_VISIBLE_DEVICES") and accelerator == "auto" and device.type == "cpu":
        cause = "finds no working driver for it" if torch.version.cuda else "is a build without CUDA"
        raise InputError(
            f"This job asked for a GPU, and torch {torch.__version__} {cause}. "
            f"Check `nvidia-smi` on the node, and {_REMEDY}"
        )
