"""An evaluation as plain text, Markdown and JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from keelwatch.evaluation import markdown
from keelwatch.evaluation.report import Assessment, Report, percent

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MOST_LISTED = 50


def as_text(report: Report, assessment: Assessment) -> str:
    lines = []
    for scenario in report.scenarios:
        if scenario.status != "passed":
            lines.append(f"{scenario.status.upper()} {scenario.name}")
            lines += (f"  {problem}" for problem in scenario.problems)
    lines += [""] * bool(lines)
    lines += (f"{name}: {now} (before: {then})" for name, now, then in _criteria(assessment))
    return "\n".join([*lines, *_changes(assessment), *_conclusion(report, assessment)])


def as_markdown(report: Report, assessment: Assessment) -> str:
    failures = [
        [scenario.name, scenario.status, "; ".join(scenario.problems)[:300]]
        for scenario in report.scenarios
        if scenario.status != "passed"
    ]
    unlisted = len(failures) - _MOST_LISTED
    return markdown.document(
        markdown.heading(f"{report.service} {report.release} on {report.suite}"),
        markdown.escape(" ".join(_conclusion(report, assessment))),
        markdown.bullets(_changes(assessment)),
        markdown.table(("criterion", "score", "before"), _criteria(assessment)),
        markdown.table(("scenario", "result", "why"), failures[:_MOST_LISTED]),
        f"And {unlisted} more." if unlisted > 0 else "",
    )


def as_junit(report: Report, assessment: Assessment) -> str:
    """A key criterion can fail the gate while every scenario passes. It is then a case itself."""
    cases = [(s.name, s.status, s.problems, s.seconds) for s in report.scenarios]
    if not assessment.gate_passed and report.passed == len(cases):
        cases.append(("key criteria", "failed", assessment.objections, 0.0))
    statuses = [status for _, status, _, _ in cases]
    totals = {
        "tests": str(len(cases)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("error")),
        "time": f"{sum(scenario.seconds for scenario in report.scenarios):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=report.suite)
    for name, status, problems, seconds in cases:
        group = f"{report.service}.{report.suite}"
        case = ElementTree.SubElement(
            suite, "testcase", name=name, classname=group, time=f"{seconds:.3f}"
        )
        if status != "passed":
            tag, message = "failure" if status == "failed" else "error", next(iter(problems), "")
            ElementTree.SubElement(case, tag, message=message).text = "\n".join(problems)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'


def _conclusion(report: Report, assessment: Assessment) -> list[str]:
    if assessment.gate_passed:
        return [
            f"{assessment.summary}.",
            f"The gate is passed, at a threshold of {percent(report.threshold)}.",
        ]
    return [
        f"{assessment.summary}.",
        f"The gate is not passed: {'; '.join(assessment.objections)}.",
    ]


def _changes(assessment: Assessment) -> list[str]:
    groups = {
        "Newly failing": assessment.newly_failing,
        "Newly passing": assessment.newly_passing,
        "No longer run": assessment.dropped,
    }
    return [f"{what}: {_listed(names)}" for what, names in groups.items() if names]


def _listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _criteria(assessment: Assessment) -> list[list[str]]:
    return [
        [
            f"{criterion.name} (key)" if criterion.key else criterion.name,
            f"{criterion.score:.2f}",
            "none" if criterion.baseline_score is None else f"{criterion.baseline_score:.2f}",
        ]
        for criterion in assessment.criteria
    ]
