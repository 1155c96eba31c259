"""Every public name has a docstring, and a place in docs/api.md. The wording there may lag behind."""

import inspect
import re

import pytest

from docs import make_api

PUBLIC = {
    f"{title} {name}": (name, value)
    for title, names in make_api.sections().items()
    for name, value in names.items()
}


def names_in(page):
    return set(re.findall(r"^### (\w+)$", page, re.M)) | set(re.findall(r"^\*\*`(\w+\.\w+)", page, re.M))


def is_documented(value):
    """Whether someone wrote its docstring: a dataclass or a named tuple without one gets its signature."""
    if isinstance(value, type):
        return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")
    return bool(inspect.getdoc(value))


@pytest.mark.parametrize(("name", "value"), PUBLIC.values(), ids=PUBLIC)
def test_name_has_a_docstring(name, value):
    parts = {name: value} | make_api.members(value)
    assert [own for own, part in parts.items() if not is_documented(part)] == []


def test_page_has_the_public_names_and_no_others():
    written = names_in(make_api.PAGE.read_text(encoding="utf-8"))
    assert {name for name, _ in PUBLIC.values()} | {"HDPHMM.fit", "Posterior.states"} <= written
    assert written == names_in("\n".join(make_api.page())), "Run python -m docs.make_api."
