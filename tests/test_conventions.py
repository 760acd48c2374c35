"""The rules of docs/project/contributing.md for the tests themselves."""

import re
from pathlib import Path

TESTS = Path(__file__).parent
SOURCES = [path for folder in ("delegate", "backends") for path in (TESTS.parent / folder).rglob("*.py")]


def matches(pattern):
    """In the text of the tests, which includes the programs that they start."""
    return [
        (path.name, match)
        for path in sorted(TESTS.rglob("*.py"))
        for match in re.finditer(pattern, path.read_text(encoding="utf-8"), re.MULTILINE)
    ]


def private_variables(path):
    targets = re.findall(r"^(_[\w, ]+)(?::.*)? = ", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [name for target in targets for name in target.split(", ")]


def test_helpers_come_from_modules_and_not_from_other_tests():
    assert matches(r"^ *(from|import) (?!delegate\.testing\.).*\b(test_\w+|conftest)\b") == []


def test_no_test_touches_a_private_constant_or_variable_of_a_module():
    """Use a real input, a target or a parameter to reach the behaviour."""
    forbidden = {(path.stem, name) for path in SOURCES for name in private_variables(path)}
    assert forbidden
    mentions = matches(r"""\b(\w+)(?:\.|"?, "| import (?:\w+, )*)(_\w+)""")  # as an attribute, a patch or an import
    assert [(path, match[0]) for path, match in mentions if match.groups() in forbidden or match[2].isupper()] == []
