"""`engine doctor`."""

from typing import Annotated

import typer

from bangforbuck.cli.output import AsJson, note, print_json, print_table, say
from bangforbuck.engine.errors import UserError
from bangforbuck.zoo import find_model

CHECKED_MODELS = ("zoo/blog_cifar", "zoo/digits")


def doctor(
    model: Annotated[
        str | None,
        typer.Option("--compile", metavar="MODEL", help="Compile its training step. Needs no GPU."),
    ] = None,
    arch: Annotated[
        int | None, typer.Option(help="For this compute capability. [default: the card's, or 90]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what will run here, and why. The status is 1 if a kernel fails its self-check."""
    if model is not None:
        _compile(model, arch, as_json)
    elif arch is not None:
        raise UserError("--arch goes with --compile; add a model, such as --compile zoo/blog_cifar")
    else:
        _diagnose(as_json)


def _diagnose(as_json: bool) -> None:
    from bangforbuck.engine.diagnosis import diagnose

    found = diagnose([find_model(model) for model in CHECKED_MODELS], note)
    if as_json:
        print_json(found)
    else:
        lines = [("Versions", ", ".join(f"{name} {v}" for name, v in found.versions.items()))]
        lines += [(f"Device {name}", about) for name, about in found.devices.items()]
        lines += [("Backend", f"{found.backend} on {found.device} in {found.precision}")]
        lines += [("Self-check", found.self_check.summary)] if found.self_check else []
        for obstacle in found.obstacles:
            lines += [("Because", obstacle.cause), ("Remedy", obstacle.remedy)]
        for title, line in lines:
            say(f"{title:<14} {line}")
    if found.self_check and not found.self_check.passed:
        raise typer.Exit(1)


def _compile(model: str, arch: int | None, as_json: bool) -> None:
    folder = find_model(model)
    from bangforbuck.engine.step_report import compile_step

    step = compile_step(folder, arch)
    if as_json:
        print_json(step)
        return
    headers = (
        "Kernel", "Grid", "Registers", "Spilt bytes", "Shared bytes", "Tensor cores",
        "Vector loads", "Bytes moved", "FLOPs",
    )  # fmt: skip
    rows = [
        (
            each.name, "×".join(map(str, each.grid)), each.registers, each.spill_bytes,
            f"{each.shared_bytes:,}", "yes" if each.tensor_cores else "no",
            "yes" if each.vector_loads else "no", f"{each.bytes:,}", f"{each.flops:,}",
        )
        for each in step.kernels
    ]  # fmt: skip
    print_table(headers, rows, "lrrrrllrr")
    say()
    if step.other_operations:
        say(f"Also on torch: {', '.join(step.other_operations)}")
    say(
        f"{step.model} for sm_{step.arch} at batch {step.batch} in bf16: "
        f"{step.launches_per_step} launches a step, {step.bytes:,} bytes, {step.flops:,} FLOPs"
    )
