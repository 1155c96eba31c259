"""Write docs/api.md from the docstrings. Run `python -m docs.make_api` in the repository's root."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from textwrap import dedent
from typing import Any

PAGE = Path(__file__).with_name("api.md")
MODULES = ("hdphmm", "hdphmm.data", "hdphmm.urns", "hdphmm.numpyro", "hdphmm.diarization")

# Classes that calls return and users never construct, so they are shown without a signature.
RESULTS = (
    "hdphmm.posterior.result.Posterior",
    "hdphmm.posterior.diagnosis.Diagnosis",
    "hdphmm.posterior.checks.Check",
    "hdphmm.posterior.forecast.Forecast",
    "hdphmm.posterior.online.OnlineFilter",
    "hdphmm.models.simulation.Simulation",
    "hdphmm.dp_mixture.MixturePosterior",
)
# Members that only the package itself, or the author of an emission family, has a use for.
INTERNAL = {"bind", "coefficients", "footprint", "labelled", "linear_gaussian", "takes_symbols", "training"}
INTERNAL |= {"apply", "around", "offsets_within", "placer", "scan", "whole", "windows"}
INTRODUCTION = """# API reference

Generated from the docstrings by `python -m docs.make_api`. The [quick start](quickstart.md) shows these calls at
work, and [emissions](emissions.md#adding-a-family) has the interface of a new family."""


def sections() -> dict[str, dict[str, Any]]:
    """The public objects by name, under the heading of each section."""
    modules = {f"`{name}`": import_module(name) for name in MODULES}
    found = {title: {name: getattr(own, name) for name in own.__all__} for title, own in modules.items()}
    homes = (path.rpartition(".") for path in RESULTS)
    results = {name: getattr(import_module(module), name) for module, _, name in homes}
    main = {name: value for name, value in found.pop("`hdphmm`").items() if name not in results}
    return {"`hdphmm`": {"HDPHMM": main["HDPHMM"]} | main, "Results": results} | found


def members(kind: Any) -> dict[str, Any]:
    """The public methods and properties that a class has from this package. Anything else has none."""
    bases = [base for base in getattr(kind, "__mro__", ()) if base.__module__.startswith("hdphmm")]
    return {
        name: getattr(kind, name)
        for base in bases
        for name, value in vars(base).items()
        if not name.startswith("_")
        and name not in INTERNAL
        and (inspect.isfunction(value) or isinstance(value, property | cached_property | classmethod))
    }


def signature(name: str, value: Any) -> str:
    """The call without its annotations, or the bare name of a property, an error or a result."""
    if not callable(value) or f"{value.__module__}.{name}" in RESULTS:
        return name
    if isinstance(value, type) and issubclass(value, Exception):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def prose(text: str) -> str:
    """Escape what Markdown would take for markup, outside code spans and indented formulas."""
    return re.sub(r"(`[^`]*`|^ {4}.*$)|([*<])", lambda found: found[1] or f"\\{found[2]}", text, flags=re.M)


def definitions(text: str) -> str:
    """Entries such as `name : type`, each over an indented description, as a list."""
    items = []
    for entry in re.split(r"\n(?=\S)", text.strip()):
        head, _, description = entry.partition("\n")
        name, _, kind = head.partition(" : ")
        term = f"- `{name}`" + (f" ({prose(kind)})" if kind else "")
        items.append(f"{term}: {prose(' '.join(description.split()))}".removesuffix(": "))
    return "\n".join(items)


def markdown(value: Any) -> Iterator[str]:
    """The paragraphs of a NumPy-style docstring."""
    opening, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "", flags=re.M)
    yield re.sub(r"^([\w, ]+) : ", r"- `\1`: ", prose(opening.strip()), flags=re.M)
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            yield f"```text\n{dedent(body).strip()}\n```"
        elif title in ("Parameters", "Attributes", "Returns", "Raises"):
            yield f"{title}:\n\n{definitions(body)}"
        else:
            yield prose(body.strip())


def page() -> Iterator[str]:
    """The paragraphs of the whole page: an index, then each object once, under the first name it has."""
    yield INTRODUCTION
    found, seen = sections(), {}
    links = {title: ", ".join(f"`{name}`" for name in names) for title, names in found.items()}
    rows = (f"| [{title}](#{re.sub('[`.]', '', title).lower()}) | {own} |" for title, own in links.items())
    yield "\n".join(["| section | names |", "| --- | --- |", *rows])
    for title, names in found.items():
        yield f"## {title}"
        for name, value in sorted(names.items(), key=lambda pair: pair[0] != pair[1].__name__):
            yield f"### {name}"
            if value in seen:
                yield f"The same as `{seen[value]}`."
                continue
            seen[value] = f"{title.strip('`')}.{name}"
            if (call := signature(name, value)) != name:
                yield f"`{call}`"
            yield from markdown(value)
            for own, member in members(value).items():
                yield f"**`{name}.{signature(own, member)}`**"
                yield from markdown(member)


if __name__ == "__main__":
    PAGE.write_text("\n\n".join(page()) + "\n", encoding="utf-8")
