"""Selecting a torch device and dtype, and distributing jobs over launched processes."""

import atexit
from collections.abc import Sequence
from datetime import timedelta

import torch

from harken.environment import TORCH_CPU_DEVICE, get_thread_count
from harken.errors import UsageError

# Heuristic. Processes wait for one that validates, or that has longer files.
COLLECTIVE_TIMEOUT = timedelta(hours=12)


def select_device(name: str | None) -> torch.device:
    """Return the device `name`, by default CUDA or the CPU. Raise UsageError if it is absent."""
    # torch's default ignores a container's CPU quota.
    torch.set_num_threads(min(torch.get_num_threads(), get_thread_count()))
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device="cpu" if name == TORCH_CPU_DEVICE else name)
        probe.item()  # Some devices, such as meta, hold no data.
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"The device {name!r} is unknown or absent here. Try cpu.") from error


def select_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bf16 if `device` has it natively, or else fp32, which is faster than emulation."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = (
            device.type == "cpu"
            and torch.cpu._is_avx512_bf16_supported()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    return torch.bfloat16 if has_bf16 else torch.float32


def cast_frozen_parameters(module: torch.nn.Module, dtype: torch.dtype) -> None:
    """Cast the frozen parameters to `dtype`. Buffers, such as rotary angles, keep their dtype."""
    for parameter in module.parameters():
        if not parameter.requires_grad:
            parameter.data = parameter.data.to(dtype)


def destroy_process_group() -> None:
    """Stop the process group, whose threads could otherwise abort the process at exit."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class ProcessGroup:
    """The processes that torchrun or `accelerate launch` started, or else this process alone."""

    def __init__(self, device: str | None) -> None:
        from accelerate import PartialState

        selected_device = select_device(device)
        self.state = PartialState(cpu=selected_device.type == "cpu", timeout=COLLECTIVE_TIMEOUT)
        self.process_count: int = self.state.num_processes
        self.is_main_process: bool = self.state.is_main_process
        self.device: torch.device = self.state.device if self.process_count > 1 else selected_device
        if self.process_count > 1:
            atexit.register(destroy_process_group)

    def select_shard[ItemT](self, jobs: Sequence[ItemT]) -> Sequence[ItemT]:
        """Return the jobs that belong to this process."""
        return jobs[self.state.process_index :: self.process_count]

    def gather_results[ItemT](self, results: list[ItemT]) -> list[ItemT]:
        """Return the concatenated `results` of all processes, in rank order."""
        from accelerate.utils import gather_object

        return gather_object(results)
