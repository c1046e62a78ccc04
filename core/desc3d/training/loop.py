"""The one training loop."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from rich.progress import Progress
from tensorboardX import SummaryWriter
from threadpoolctl import ThreadpoolController

from desc3d.compute import ProcessGroup
from desc3d.datasets import Data, dataset_name, open_datasets, survey
from desc3d.errors import InputError
from desc3d.files import check_output
from desc3d.interfaces import Dataset, LearnedVerifier, Needs
from desc3d.pipelines import Device, Pipeline, Source, Spec, build, compose, ready
from desc3d.pipelines.devices import on_best_device
from desc3d.pipelines.memory import check_memory
from desc3d.pipelines.modelfile import check_model_name
from desc3d.pipelines.plan import resolve
from desc3d.pipelines.spec import validated
from desc3d.progress import progress_bar
from desc3d.threads import keep_freed_memory
from desc3d.training.checkpoint import Run
from desc3d.training.optimiser import Optimiser
from desc3d.training.pairing import Paired
from desc3d.training.sampling import Sampler
from desc3d.training.verifier_fit import fit_verifier, verifier_datasets
from desc3d.training.wait_policy import WaitPolicy

_CHECKPOINT_SECONDS = 15
_VALIDATION_BATCHES = 6
# A verifier from this many already beats none. From far fewer, its confidence would mean nothing.
_FEWEST_VERIFIER_PAIRS = 150


@on_best_device
def train(
    pipeline: Source,
    out: str | os.PathLike[str],
    data: Data | Sequence[Data] | None = None,
    *,
    radius: float | str | None = None,
    fine_tune: bool = False,
    force: bool = False,
    device: Device = None,
    progress: bool = False,
    distributed: bool = True,
    **settings: Any,
) -> Pipeline:
    """Train a pipeline, write the model with the best validation loss to `out`, and return that model.

    State and log are kept in the folder `<out>.run`, and the same call resumes from there.

    Args:
        pipeline: A preset, shorthand, spec, model file or `Pipeline`.
        out: The `.safetensors` to write.
        data: A folder, the name of a generated dataset, or a list of them to mix. By default, simulated rooms.
        radius: The support radius, in the scans' unit, or "auto". By default the spec's.
        fine_tune: Start from the pipeline's own weights, not from fresh ones.
        force: Replace `out`, and discard a checkpoint with other settings.
        device: "cpu", "cuda" or the like. By default a GPU, if there is one.
        progress: Whether to show progress on stderr.
        distributed: Under `torchrun`, each process draws its own batches, and their gradients are averaged.
        settings: Keys of the spec's `train` to replace, such as `steps`.

    Returns:
        The trained `Pipeline`.

    Example:
        model = desc3d.train("points+pointnet", "pointnet.safetensors", "scans/", radius="auto", steps=500)
    """
    out, processes = Path(out), ProcessGroup.joined(distributed)
    progress = progress and processes.is_rank_0
    check_model_name(out)
    start = ready(pipeline, device) if fine_tune else compose(pipeline, device)
    check_output(out, force, inputs=[start.file] if start.file else [])
    learner = with_settings(start, radius, settings, fine_tune)
    check_memory(learner.plan, learner.device, training=True)
    _check_trainable(learner)
    if fine_tune:
        learner.load_state_dict(start.state_dict())
    datasets = open_datasets(data)
    contents, digests = zip(*map(survey, datasets), strict=True)
    if fine_tune and learner.plan.needs == Needs.PAIRS and isinstance(start.verifier, LearnedVerifier):
        with progress_bar(progress) as bar:
            datasets = [Paired(each, start, bar) if each.path else each for each in datasets]
    for_verifier = verifier_datasets(learner, datasets)
    samplers = [Sampler(learner.plan, datasets, learner.device, held_out, processes.rank) for held_out in (False, True)]
    samplers[0].batch(0)  # unusable data is refused before anything is written

    learner.ready = True
    learner.provenance = {"data": [dataset_name(each) for each in datasets], "seed": learner.spec.train.seed}
    if processes.size > 1:
        learner.provenance["processes"] = processes.size
    if fine_tune:
        learner.provenance["started_from"] = start.provenance
    identity = {
        "settings": learner.spec.model_dump(mode="json"),
        "data": list(digests),
        "initial weights": learner.fingerprint(),
    }
    run = Run(out.with_suffix(".run"), identity, processes)
    with _locked(run.folder) if processes.is_rank_0 else nullcontext(), progress_bar(progress) as bar, _quiet_blas():
        bar.console.print(f"Training from {'its' if fine_tune else 'fresh'} weights on {', '.join(contents)}.")
        optimiser = Optimiser(learner, processes)
        processes.wait()
        run.resume(learner, optimiser, discard_other=force)
        processes.broadcast(learner.state_dict().values())
        try:
            _take_steps(learner, optimiser, run, samplers[0], samplers[1], bar)
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            raise InputError(_advice(error, learner, run)) from error
        if not all(processes.gathered([run.best.exists()] * processes.is_rank_0)):  # taken away since it was written
            run.best_loss = math.inf
            _validate(learner, samplers[1], run)
            processes.wait()
        _finish(learner, run, for_verifier, out, force, fine_tune, bar)
    processes.wait()
    return compose(out, learner.device)


def _advice(error: Exception, learner: Pipeline, run: Run) -> str:
    cause = f"Training stopped at step {run.step}, on {learner.device}: {str(error).splitlines()[0].split('. ')[0]}."
    kept = f" Repeat the command to resume from {run.checkpoint}." if run.checkpoint.exists() else ""
    smaller = " start again with a smaller --batch and --force," * isinstance(error, torch.OutOfMemoryError)
    return f"{cause}{kept} If it fails again, free the GPU,{smaller} or give another --device."


def _finish(
    learner: Pipeline, run: Run, datasets: list[Dataset], out: Path, force: bool, fine_tune: bool, bar: Progress
) -> None:
    """Write the best model, with its verifier fitted if that learns. Fine-tuning keeps it, unless asked to."""
    best, pairs = compose(run.best, learner.device), round(learner.spec.train.solver_pairs * learner.spec.train.steps)
    if (learner.spec.train.refit_verifier or not fine_tune) and isinstance(best.verifier, LearnedVerifier):
        if pairs >= _FEWEST_VERIFIER_PAIRS:
            fit_verifier(best, datasets, pairs, run, bar)
        else:
            bar.console.print(
                f"The verifier '{best.plan.verifier.name}' stays unfitted, and the default one stands in: steps times"
                f" train.solver_pairs is {pairs}, and it needs {_FEWEST_VERIFIER_PAIRS}."
            )
    run.processes.wait()
    if run.processes.is_rank_0:
        best.save(out, force)
        run.discard_state()


def with_settings(
    pipeline: Pipeline, radius: float | str | None, settings: dict[str, Any], fine_tune: bool = False
) -> Pipeline:
    """The same stages, with fresh weights, and another radius or other training settings where given."""
    written = pipeline.spec.model_dump(mode="json")
    written["train"] |= pipeline.spec.train.fine_tuning.model_dump(exclude_none=True) if fine_tune else {}
    written["train"] |= {key: value for key, value in settings.items() if value is not None}
    written["radius"] = written["radius"] if radius is None else radius
    plan = resolve(validated(Spec, written, "the options"), pipeline.name, fill=False)
    return build(plan, pipeline.device, pipeline.name)


def _check_trainable(learner: Pipeline) -> None:
    """A stage that no loss depends on would keep its random weights, in a model that looks trained."""
    losses = [loss for loss in learner.plan.losses if loss.config.weight]
    reached = learner.stages_for(field for loss in losses for field in loss.component.reads)
    if learner.plan.needs == Needs.PAIRS and learner.spec.train.batch == 1:
        raise InputError("A loss on pairs needs a batch of at least 2, so that there are negatives.")
    if not any(stage.needs_training for stage in reached):
        raise InputError(f"{learner.name} has nothing to train.")
    for part, stage in zip(learner.plan.stages, learner.stages.values(), strict=True):
        if list(stage.parameters()) and stage not in reached:
            raise InputError(f"No loss of {learner.name} depends on '{part.name}'. Add one that does, or remove it.")


def _take_steps(
    learner: Pipeline, optimiser: Optimiser, run: Run, training: Sampler, validation: Sampler, bar: Progress
) -> None:
    settings = learner.spec.train
    saved = time.monotonic()
    keep_freed_memory()
    log = SummaryWriter(str(run.folder), purge_step=run.step + 1, flush_secs=10, write_to_disk=run.processes.is_rank_0)
    with closing(log), WaitPolicy() as wait_policy:
        task = bar.add_task("training", total=settings.steps, completed=run.step)
        if run.step:
            bar.console.print(f"Resuming at step {run.step}.")
        while run.step < settings.steps:
            with _seeded(learner, run.step, run.processes.rank):
                batch = training.batch(run.step)
                with wait_policy.step():
                    terms = learner.train().objective(batch)
                    loss = torch.stack(list(terms.values())).sum()
                    mean = loss.detach().clone()
                    run.processes.average([mean])  # so that all stop together
                    _check_finite(mean.item(), run)
                    optimiser.step(loss, run.step)
            run.step += 1
            for name, term in terms.items():
                log.add_scalar(f"training/{name}", term.item(), run.step)
            bar.update(task, completed=run.step, description=f"loss {mean.item():.4f}")

            due = run.step % settings.validate_every == 0 or run.step == settings.steps
            if due:
                score = _validate(learner, validation, run)
                log.add_scalar("validation/loss", score, run.step)
                bar.console.print(f"step {run.step}: validation loss {score:.4f}")
            if run.processes.is_rank_0 and (due or time.monotonic() - saved > _CHECKPOINT_SECONDS):
                log.flush()
                run.save(learner, optimiser)
                saved = time.monotonic()


def _validate(learner: Pipeline, validation: Sampler, run: Run) -> float:
    """The mean loss on held-out batches. Keeps the model if that is the best so far."""
    run.processes.broadcast(learner.state_dict().values())  # batch statistics differ between processes
    with _seeded(learner, 0), torch.no_grad():
        batches = (
            learner.eval().objective(validation.batch(index))
            for index in run.processes.share(range(_VALIDATION_BATCHES))
        )
        score = (
            sum(run.processes.gathered(float(term) for terms in batches for term in terms.values()))
            / _VALIDATION_BATCHES
        )
    _check_finite(score, run)
    if score < run.best_loss:
        run.best_loss = score
        learner.provenance |= {"step": run.step, "validation_loss": score}
        if run.processes.is_rank_0:
            learner.save(run.best, replace=True)
    return score


def _check_finite(loss: float, run: Run) -> None:
    if not math.isfinite(loss):
        raise InputError(f"The loss is not finite at step {run.step}. Lower train.learning_rate.")


@contextmanager
def _seeded(learner: Pipeline, step: int, rank: int = 0) -> Iterator[None]:
    """torch's generators are seeded for this step alone, and the caller's are put back."""
    seed = int(np.random.SeedSequence([learner.spec.train.seed, step, rank]).generate_state(1)[0])
    gpus = [learner.device] if learner.device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield


def _quiet_blas() -> Any:
    """NumPy's BLAS gets one thread for the while, since its others would spin on the cores that training needs."""
    return ThreadpoolController().select(threading_layer="pthreads").limit(limits=1)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    try:
        with FileLock(folder / "lock", timeout=0):
            yield
    except Timeout as error:
        raise InputError(f"Another process is training in {folder}.") from error
