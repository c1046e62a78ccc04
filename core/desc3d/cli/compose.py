"""`desc compose`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import desc3d
from desc3d.cli.common import DeviceOption, ForceOption, RadiusOption, SpecArgument, note, print_table
from desc3d.errors import InputError

if TYPE_CHECKING:
    from desc3d import Pipeline


def compose(
    spec: SpecArgument,
    train: Annotated[bool, typer.Option("--train", help="Train it, or resume its training.")] = False,
    data: Annotated[
        list[str] | None,
        typer.Option(
            help="A folder of scans, an .npz of shapes, or simulated (the default), worlds or shapes. Repeat it to mix."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The model to write. Default: SPEC.safetensors.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps, in place of the spec's.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="Batch size, in place of the spec's.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Training seed, in place of the spec's.")] = None,
    radius: RadiusOption = None,
    fine_tune: Annotated[bool, typer.Option("--fine-tune", help="Start from SPEC's own weights.")] = False,
    device: DeviceOption = None,
    force: ForceOption = False,
) -> None:
    """Resolve, check and show a pipeline, as a YAML spec with nothing left out. With --train, train it."""
    from desc3d.training import with_settings

    if not train and (data or out or fine_tune):
        raise InputError("--data, --out and --fine-tune go with --train.")
    pipeline = desc3d.compose(spec, device)
    _show(with_settings(pipeline, radius, {"steps": steps, "batch": batch, "seed": seed}, fine_tune), pipeline)
    if not train:
        return
    stem = re.sub(r"\.(ya?ml|safetensors)", "", Path(spec).name, flags=re.IGNORECASE)
    from_model = ".safetensors" in spec.lower()
    out = out or Path(f"{stem}{'-retrained' if from_model else ''}.safetensors")
    try:
        model = desc3d.train(
            spec,
            out,
            data,
            radius=radius,
            fine_tune=fine_tune,
            force=force,
            device=device,
            progress=True,
            steps=steps,
            batch=batch,
            seed=seed,
        )
    except KeyboardInterrupt:
        note("Interrupted. Repeat the command to resume.")
        raise typer.Exit(130) from None
    note(f"Kept step {model.provenance['step']}. Use it with: desc register A B --pipeline {out}")
    typer.echo(f"# model: {out}")


def _show(resolved: "Pipeline", given: "Pipeline") -> None:
    """The wiring goes in comments, so that the whole output is a spec."""
    rows = [("# stage", "kind", "gives", "parameters")]
    for part, module in zip((*resolved.plan.stages, *resolved.plan.losses), resolved.components(), strict=True):
        gives = "; ".join(f"{name}: {port}" for name, port in list(module.wiring.writes.items())[:1])
        rows.append((f"# {part.name}", part.kind, gives, f"{sum(p.numel() for p in module.parameters()):,}"))
    print_table(rows)
    weights = f"trained on {given.provenance['data']}" if "data" in given.provenance else "untrained"
    typer.echo(f"# {resolved.plan.descriptor.size} numbers a descriptor; {weights}")
    typer.echo(resolved.spec.to_yaml(), nl=False)
