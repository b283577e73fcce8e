"""A what-if on a folder as JUnit XML: a case for each run, and one for the verdict."""

import os
from pathlib import Path
from xml.etree import ElementTree

from replaykit.advice import option
from replaykit.errors import ReplaykitError
from replaykit.experiments.folder.answer import FolderWhatIf
from replaykit.render.reports.folder_whatif import counts, figures
from replaykit.text import printable

_OF_VERDICT = {"worse": "failure", "inconclusive": "error"}
_OF_RESULT = {"broken": "failure", "unsettled": "skipped"}


def write(answer: FolderWhatIf, path: str | os.PathLike[str]) -> None:
    summary = "; ".join([answer.verdict, *(f"{label} {text}" for label, text in figures(answer))])
    cases = [("pass rate", _OF_VERDICT.get(answer.verdict), summary, answer.reason)]
    for run in answer.runs:
        said = run.result if run.result == "unaffected" else f"{run.result}: {counts(run)}"
        cases.append(
            (run.file, _OF_RESULT.get(run.result), said, run.whatif.reason or run.whatif.outputs.get("edited"))
        )
    cases += ((file, "skipped", reason.partition("\n")[0], reason) for file, reason in answer.skipped.items())
    kinds = [kind for _, kind, _, _ in cases]
    totals = {"tests": len(cases), "failures": kinds.count("failure"), "errors": kinds.count("error")}
    facts = {name: str(count) for name, count in (totals | {"skipped": kinds.count("skipped")}).items()}
    root = ElementTree.Element("testsuites", facts)
    suite = ElementTree.SubElement(root, "testsuite", facts, name=_as_xml(f"replaykit: {answer.change}"))
    for name, kind, said, details in cases:
        case = ElementTree.SubElement(suite, "testcase", classname="replaykit.whatif", name=_as_xml(name))
        if kind:
            ElementTree.SubElement(case, kind, message=_as_xml(said)).text = _as_xml(details or "")
        else:
            ElementTree.SubElement(case, "system-out").text = _as_xml(said)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    except OSError as error:
        raise ReplaykitError(f"Cannot write {path}: {error.strerror}. Name another with {option('junit')}.") from None


def _as_xml(text: str) -> str:
    """XML has no way to write most control characters."""
    return printable(text).replace("\ufffe", "").replace("\uffff", "")
