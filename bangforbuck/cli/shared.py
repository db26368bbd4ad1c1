"""Arguments that several commands take."""

from typing import Annotated

import typer

from bangforbuck.engine.options import BackendName, Precision

ModelArgument = Annotated[str, typer.Argument(help="A model folder, or zoo/NAME.")]
DataOption = Annotated[
    str | None,
    typer.Option("--data", help="A folder of images, or digits, mnist, fashion-mnist or cifar10."),
]
BACKEND = typer.Option("--backend", help="Auto takes Triton on an NVIDIA GPU from sm_80.")
DEVICE = typer.Option("--device", help="cpu, mps, cuda or cuda:N.")
PRECISION = typer.Option("--precision", help="Of training; scores are always in fp32.")
BackendOption = Annotated[BackendName, BACKEND]
DeviceOption = Annotated[str, DEVICE]
PrecisionOption = Annotated[Precision, PRECISION]
