"""The training loop for all tasks."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor

from harken.errors import HarkenError
from harken.runtime.devices import ProcessGroup, select_fastest_dtype
from harken.training import checkpoint
from harken.training.metrics_log import log_metrics
from harken.training.recipe import BaseRecipe, Schedule, import_task_module
from harken.training.task import Task

_MAX_GRADIENT_NORM = 1.0  # The default of transformers' Trainer.
# Heuristic, in steps. Reading the loss makes the host wait for an accelerator.
_ACCELERATOR_LOSS_CHECK_INTERVAL = 50
_logger = logging.getLogger("harken")
type TaskBuilder = Callable[[BaseRecipe, torch.device], Task]
type Steps = list[tuple[int, list[np.ndarray]]]


def compute_learning_rate(step: int, step_count: int, schedule: Schedule) -> float:
    """Return the rate at `step`: a linear warmup, then a decay towards `final_rate`."""
    warmup_factor = step / max(schedule.warmup * step_count, 1)
    decay_factor = (step_count - step + 1) / max((1 - schedule.warmup) * step_count, 1)
    peak, final = schedule.learning_rate, schedule.final_rate
    if schedule.decay == "exponential":
        return peak * min(warmup_factor, (final / peak) ** (1 - decay_factor), 1)
    return min(peak * warmup_factor, final + (peak - final) * decay_factor, peak)


def plan_steps(task: Task, schedule: Schedule) -> Steps:
    """Return the epoch and the batches of each optimiser step."""
    steps = []
    for epoch in range(1, schedule.epochs + 1):
        rng = np.random.default_rng([schedule.seed, epoch])
        batches = task.make_batches(schedule.batch_size, rng)
        for start in range(0, len(batches), schedule.accumulate):
            step_batches = list(batches[start : start + schedule.accumulate])
            steps += [(epoch, step_batches)] * task.steps_per_batch
    return steps[: schedule.max_steps]


def run_training(
    recipe: BaseRecipe,
    output_directory: Path,
    *,
    resume: bool = False,
    device: str | None = None,
    build_task: TaskBuilder | None = None,
) -> None:
    """Write the best model, the resume state and the logs. Raise HarkenError on divergence."""
    stored = checkpoint.check_run_directory(output_directory, recipe, resume)
    schedule, accelerator = recipe.train, _create_accelerator(ProcessGroup(device).device)

    def train_stage(stage: BaseRecipe) -> Path:
        run_training(stage, output_directory / stage.task, resume=True, device=device)
        return output_directory / stage.task

    initial_progress = checkpoint.TrainingProgress(data=checkpoint.hash_data_files(recipe))
    torch.manual_seed(schedule.seed)
    build_task = build_task or import_task_module(recipe.task, "task").build_task
    task = build_task(recipe, accelerator.device)
    task.prepare_dependencies(train_stage)
    model = accelerator.prepare(task)
    parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
    optimizer = task.create_optimizer(schedule)
    progress = checkpoint.restore_state(stored, task, optimizer) if stored else initial_progress

    steps, losses, start_time = plan_steps(task, schedule), [], time.monotonic()
    for step in range(progress.step + 1, len(steps) + 1):
        epoch, batches = steps[step - 1]
        # Seeded by the step, so that a resumed run draws the same dropout.
        torch.manual_seed(schedule.seed * 1_000_003 + step + (accelerator.process_index << 40))
        task.train()
        loss = _accumulate_gradients(partial(model, step=step, epoch=epoch), batches, accelerator)
        if accelerator.device.type == "cpu" or step % _ACCELERATOR_LOSS_CHECK_INTERVAL == 0:
            _check_loss(loss.item(), step)
        if (step - 1) % task.steps_per_batch == 0:
            losses.append(loss)
        accelerator.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        for group in optimizer.param_groups:
            group["lr"] = compute_learning_rate(step, len(steps), schedule)
        optimizer.step()
        optimizer.zero_grad()

        if accelerator.is_main_process and _is_checkpoint_step(step, steps, schedule):
            task.eval()
            with torch.no_grad(), accelerator.autocast():
                metrics = task.compute_validation_metrics()
            _check_loss(metrics["loss"], step)
            if not (stored or progress.step):
                checkpoint.save_initial_state(output_directory, recipe, progress)
            if metrics["loss"] < progress.best_loss:
                progress.best_loss = metrics["loss"]
                task.export_model(output_directory)
            metrics |= {"train_loss": fmean(map(float, losses))} if losses else {}
            log_metrics(output_directory, step, epoch, metrics)
            progress.step, losses = step, []
            checkpoint.save_state(output_directory, recipe, progress, task, optimizer)
            summary = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            elapsed = time.monotonic() - start_time
            _logger.info("Step %d of %d, %.0f s: %s", step, len(steps), elapsed, summary)
    accelerator.wait_for_everyone()


def _check_loss(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise HarkenError(f"The loss is not finite at step {step}. Lower train.learning_rate.")


def _create_accelerator(device: torch.device) -> Accelerator:
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="bf16" if select_fastest_dtype(device) == torch.bfloat16 else "no",
        # A step that trains one of several objectives leaves some parameters unused.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def _accumulate_gradients(
    compute_loss: Callable[[np.ndarray], Tensor],
    batches: list[np.ndarray],
    accelerator: Accelerator,
) -> Tensor:
    """Backpropagate this process's shard of each batch, and return the step's mean loss."""
    total, example_count = torch.zeros((), device=accelerator.device), sum(map(len, batches))
    for batch in batches:
        shard = batch[accelerator.process_index :: accelerator.num_processes]
        # An empty shard must still synchronise. Gradients are averaged over processes.
        loss = compute_loss(shard if len(shard) else batch[:1]) * (len(shard) / example_count)
        accelerator.backward(loss * accelerator.num_processes)
        total += loss.detach()
    return accelerator.reduce(total, "sum")


def _is_checkpoint_step(step: int, steps: Steps, schedule: Schedule) -> bool:
    if step == len(steps):
        return True
    if schedule.validate_every:
        return step % schedule.validate_every == 0
    return steps[step][0] != steps[step - 1][0]
