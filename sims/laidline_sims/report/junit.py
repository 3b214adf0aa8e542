"""A matrix's results as JUnit XML, which CI systems show as tests."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from laidline_sims.matrix.cell import Cell
from laidline_sims.matrix.goals import Judgement
from laidline_sims.matrix.results import Results
from laidline_stream.cli.main import printable

_MOST_TRIALS = 20
_TAGS = {"missed": "failure", "undecided": "skipped"}


def junit_xml(results: Results) -> bytes:
    """A suite for each table. Each path has a test for each goal, and one for wrong payloads."""
    root = Element("testsuites", name=printable(results.title))
    for table in results.tables:
        suite = SubElement(root, "testsuite", name=table.place)
        for cell in table.cells:
            for judgement in cell.judgements:
                _add_goal(suite, cell.row.name, judgement, cell)
            case = _add_case(suite, cell.row.name, "no wrong payloads")
            if cell.wrong_payloads:
                SubElement(case, "failure", message=f"wrong payloads: {cell.wrong_payloads}")
        for entry in results.not_run:
            for judgement in entry.judgements:
                _add_goal(suite, entry.name, judgement, None)
            case = _add_case(suite, entry.name, "no wrong payloads")
            SubElement(case, "skipped", message=printable(f"not run: {entry.reason}"))
    for element in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(count, str(len(list(element.iter(tag)))))
        element.set("errors", "0")
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml + b"\n"


def _add_case(suite: Element, path: str, name: str) -> Element:
    # Some systems merge tests with the same two names, whatever their suites.
    classname = printable(f"{path} ({suite.get('name')})")
    return SubElement(suite, "testcase", classname=classname, name=name, time="0")


def _add_goal(suite: Element, path: str, judgement: Judgement, cell: Cell | None) -> None:
    case = _add_case(suite, path, str(judgement.goal))
    if tag := _TAGS.get(judgement.status):
        element = SubElement(case, tag, message=f"{judgement.status}: {judgement.finding}")
        if cell and judgement.status == "missed":
            numbers = cell.failing(judgement.goal)[:_MOST_TRIALS]
            element.text = "\n".join(f"trial {n}: {cell.outcome(n)}" for n in numbers)
    SubElement(case, "system-out").text = str(judgement)
