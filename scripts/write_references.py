"""Writes docs/commands.md, docs/api.md and the list in docs/settings.md from the code. A test checks them."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

import docstring_parser
from cyclopts import App

import nnunet_ext
from nnunet_ext import cli, settings
from nnunet_ext.datasets.sources import Published

DOCS = Path(__file__).parents[1] / "docs"
METHODS = {"Predictor": ("predict", "predict_arrays")}
WITHOUT_SIGNATURE = ("InputError", "Section")


def commands(app: App, prefix: str) -> Iterator[tuple[str, App]]:
    for name in (name for name in app if not name.startswith("-")):
        if app[name].default_command:
            yield f"{prefix} {name}", app[name]
        yield from commands(app[name], f"{prefix} {name}")


def section(name: str, app: App) -> str:
    rows = []
    for argument in app.assemble_argument_collection(parse_docstring=True):
        default = argument.field_info.default
        shown = (
            ""
            if argument.required or default in (None, (), False) or isinstance(default, tuple)
            else f" Default: `{default}`."
        )
        choices = ", ".join(argument.get_choices() or ())
        text = f"{argument.parameter.help or ''}{f' One of {choices}.' if choices else ''}{shown}"
        rows.append(f"| `{argument.names[0]}` | {'Required. ' * bool(argument.required)}{text} |")
    summary = inspect.getdoc(app.default_command).partition("\n")[0]
    return "\n".join(
        [f"## `{name}`", "", summary, *(["", "| Argument | Meaning |", "|---|---|", *rows] if rows else [])]
    )


def api_section(name: str, thing: Callable, level: str = "##") -> str:
    """A function or class, from its docstring. A class is followed by the methods that users call."""
    docstring = docstring_parser.parse(inspect.getdoc(thing), docstring_parser.Style.GOOGLE)
    parts = [f"{level} `{name}`"]
    if name not in WITHOUT_SIGNATURE:
        parameters = inspect.signature(thing).parameters.values()
        bare = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
        call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 100, subsequent_indent="    ")
        parts.append(f"```text\n{call}\n```")  # ruff would reformat a block of Python
    parts += [docstring.short_description, docstring.long_description]
    if docstring.params:
        rows = [f"| `{own.arg_name}` | {' '.join(own.description.split())} |" for own in docstring.params]
        parts.append("\n".join(["| Argument | Meaning |", "|---|---|", *rows]))
    if docstring.returns:
        returned = ": ".join(filter(None, [docstring.returns.type_name, docstring.returns.description]))
        parts.append(f"**Returns:** {' '.join(returned.split())}")
    parts += [f"```pycon\n{example.description}\n```" for example in docstring.examples]
    parts += [api_section(method, getattr(thing, method), "###") for method in METHODS.get(name, ())]
    return "\n\n".join(filter(None, parts))


def api_page() -> str:
    introduction = (
        "# API reference\n\nEvery name of `nnunet_ext`. [Python](python.md) introduces them. "
        "`scripts/write_references.py` writes this page."
    )
    names = sorted(nnunet_ext.__all__, key=str.casefold)
    return "\n\n".join([introduction, *(api_section(name, getattr(nnunet_ext, name)) for name in names)]) + "\n"


def pages() -> dict[Path, str]:
    names = "|".join(get_args(Published))
    sections = [
        section(name.replace("convert acdc", f"convert {names}"), app)
        for name, app in commands(cli.app, "nnunet-ext")
        if not re.search(f"convert (?!acdc)({names})", name)
    ]
    introduction = (
        "# Commands\n\n`nnunet-ext COMMAND --help` shows the same. `scripts/write_references.py` writes this page."
    )
    page = (DOCS / "settings.md").read_text(encoding="utf-8")
    listed = re.sub(r"(?<=## Reference\n\n).*?(?=\n\n)", lambda _: settings.reference(), page, count=1, flags=re.DOTALL)
    return {
        DOCS / "commands.md": "\n\n".join([introduction, *sections]) + "\n",
        DOCS / "api.md": api_page(),
        DOCS / "settings.md": listed,
    }


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
