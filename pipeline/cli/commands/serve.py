"""`pipeline serve`."""

import os
from typing import Annotated

import typer

from pipeline.cli.arguments import Device, DeviceOption, SetOption
from pipeline.cli.commands.predict import AnyModelArgument
from pipeline.serving.limits import MEBIBYTE, Limits

TOKEN = "PIPELINE_TOKEN"
MEMORY, WORK = Limits.memory // MEBIBYTE, Limits.work // MEBIBYTE


def serve(
    model: AnyModelArgument,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    name: Annotated[str | None, typer.Option(help="The model's name in URLs, in place of its spec's.")] = None,
    token: Annotated[str | None, typer.Option(help=f"A bearer token to require; or set {TOKEN}.")] = None,
    device: DeviceOption = Device.auto,
    threads: Annotated[int | None, typer.Option(min=1, help="For the model; by default all cores but one.")] = None,
    max_batch: Annotated[int, typer.Option(min=1, help="Rows to merge requests up to; 1 for none.")] = Limits.batch,
    max_body: Annotated[int, typer.Option(min=1, help="Bytes in a request.")] = Limits.body,
    max_rows: Annotated[int, typer.Option(min=1, help="Rows in a request.")] = Limits.rows,
    max_length: Annotated[int, typer.Option(min=1, help="Steps in a sequence, or bytes in a text.")] = Limits.length,
    max_steps: Annotated[int, typer.Option(min=1, help="A request's sequences times its longest.")] = Limits.steps,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests that wait for the model.")] = Limits.queue,
    max_memory: Annotated[int, typer.Option(min=1, help="Estimated MiB for one row, and for the answer.")] = MEMORY,
    max_work: Annotated[int, typer.Option(min=1, help="The same estimate, summed over a request's rows.")] = WORK,
    overrides: SetOption = None,
) -> None:
    """Serve a model over the Open Inference Protocol, and at POST /predict."""
    from pipeline.api import serving

    serving.serve(
        model,
        host=host,
        port=port,
        name=name,
        token=os.environ.get(TOKEN) if token is None else token,  # typer would take an empty variable for none
        device=device,
        threads=threads,
        limits=Limits(
            max_body, max_rows, max_length, max_steps, max_queue, max_batch, max_memory * MEBIBYTE, max_work * MEBIBYTE
        ),
        overrides=overrides or (),
    )
