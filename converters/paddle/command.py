"""`pipeline convert --from paddle`."""

from pathlib import Path
from typing import Annotated

import typer


def convert(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="A v1 config, a v2 script, a merged model or a topology.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="Where the spec, weights and data go.")],
    script_arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- SCRIPT_ARGS]", help="A v2 script's own arguments.")
    ] = None,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A v1 pass-NNNNN folder, a v2 .tar(.gz), a merged model, or a run."),
    ] = None,
    entry: Annotated[
        str | None,
        typer.Option(metavar="FUNCTION_OR_CALL", help="What returns the network: network, or 'Model(100).cost'."),
    ] = None,
    config_args: Annotated[str, typer.Option(metavar="K=V,...", help="Values for get_config_arg.")] = "",
    input_type: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TYPE", help="An input's type: 'word=integer_value_sequence(5000)'. Repeatable."),
    ] = None,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Start the parameters that --weights lacks at random.")
    ] = False,
    no_data: Annotated[bool, typer.Option("--no-data", help="Do not convert the data.")] = False,
    time_limit: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=1, help="For the config (default 60), and each split of data (600)."),
    ] = None,
) -> None:
    """Turn a legacy Paddle (0.8 to 0.11) project into a spec, with its weights and data.

    Converting runs the config's code, and its provider's, with your rights. Convert only what you trust.
    """
    from converters.paddle import conversion
    from converters.paddle.input_types import InputType
    from converters.paddle.request import ConvertRequest

    types = _pairs(input_type or [], "--input-type")
    try:
        for text in types.values():
            InputType.parse(text, 1)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--input-type") from None
    request = ConvertRequest(
        config,
        weights,
        entry,
        _pairs(config_args.split(","), "--config-args"),
        tuple(script_arguments or ()),
        types,
        not no_data,
        time_limit or ConvertRequest.config_seconds,
        time_limit or ConvertRequest.split_seconds,
        allow_missing,
    )
    conversion.convert(request, out)


def _pairs(given: list[str], flag: str) -> dict[str, str]:
    pairs = {}
    for pair in filter(None, map(str.strip, given)):
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"`{pair}` should be NAME=VALUE", param_hint=flag)
        pairs[name.strip()] = value.strip()
    return pairs
