"""The `jaxuq` command. It imports JAX only once there is work to do."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer

import jaxuq as uq

from ._runtime.errors import suggest
from ._runtime.files import atomic_path

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Range = tuple[float, float]


@app.callback()
def main() -> None:
    """Inverse uncertainty quantification: how a hidden parameter varies across production."""


@app.command()
def drive(
    file: Annotated[Path | None, typer.Argument(help="A table with a `speed` column, in rad/s over 480.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for posterior.nc and report.html.")] = Path("results"),
    sampler: Annotated[
        str | None, typer.Option(help="RandomWalk, Independence, MALA, HMC, NUTS, ChEES or SMC.")
    ] = None,
    ess: Annotated[int, typer.Option(help="The effective sample size to reach.")] = 2000,
    mean: Annotated[Range, typer.Option(help="The prior range of the voltage's mean, over 15 V.")] = (0.65, 1.0),
    sd: Annotated[Range, typer.Option(help="The prior range of the voltage's sd, over 15 V.")] = (0.0, 0.065),
    noise: Annotated[float, typer.Option(help="The sd of a speed measurement.")] = 0.00603,
    seed: int = 0,
) -> None:
    """Infer the distribution of the voltage behind steady speeds. With no FILE, 100 runs are simulated."""
    try:
        if out.exists() and not out.is_dir():
            raise uq.InputError(f"--out must be a folder, and {str(out)!r} is a file.")
        posterior = uq.calibrate(
            uq.drive.steady_state,
            uq.drive.bench_runs(seed=seed) if file is None else file,
            priors={"voltage": uq.Population(uq.Normal, mean=uq.Uniform(*mean), sd=uq.Uniform(*sd))},
            noise={"speed": noise},
            sampler=None if sampler is None else _sampler(sampler),
            ess=ess,
            seed=seed,
        )
        if file is None:
            print("Simulated bench runs: 100 drives, voltage over 15 V drawn with mean 0.9 and sd 0.047.\n")
        print(posterior, flush=True)
        # Neither file replaces an earlier one until both are whole.
        with atomic_path(out / "posterior.nc") as stored, atomic_path(out / "report.html") as page:
            posterior.save(stored)
            posterior.report(page)
    except (uq.InputError, uq.UnreliableResult, uq.ModelError, OSError) as error:
        typer.echo(f"jaxuq: {' '.join(str(error).split())}", err=True)
        raise typer.Exit(1) from None
    print(f"\nWrote {out / 'posterior.nc'} and {out / 'report.html'}.")
    # All files are closed, and collecting JAX's objects would delay the exit by half a second.
    atexit.register(gc.freeze)


def _sampler(name: str) -> "uq.AbstractSampler":
    known = {kind.lower(): kind for kind in ("RandomWalk", "Independence", "MALA", "HMC", "NUTS", "ChEES", "SMC")}
    if (key := name.lower().replace("-", "")) not in known:
        raise uq.InputError(f"There is no sampler {name!r}. {suggest(name, known.values())}")
    return getattr(uq, known[key])()
