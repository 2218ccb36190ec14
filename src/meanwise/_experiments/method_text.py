"""The method and the assumptions of a comparison, for HTML and Markdown reports."""

from meanwise._experiments.findings import Findings


def list_method_paragraphs(findings: Findings) -> tuple[str, ...]:
    groups, is_binary = findings.metrics.groups, findings.results.contrast.is_binary
    paragraphs = {
        "Each arm is compared with the control by Welch's test, with a variance that follows the "
        "hypothesized mean where the arms differ in size. At most one value per arm is clipped, "
        "always against the alternative. The lift has Fieller's interval.": not is_binary.all(),
        "Metrics of zeros and ones use the score test of Miettinen and Nurminen.": is_binary.any(),
        "Rows far beyond all others are excluded as outliers. The test is also run with them, and "
        "any disagreement is reported first.": len(findings.outlier_rows),
        "The rows of each unit are summed, and the standard errors treat the units as the "
        "independent observations.": findings.has_units,
        "Ratios and weighted means are linearized by the delta method, with a correction for "
        "units that hold much of the denominator.": any(group.is_ratio for group in groups),
        "Covariates are removed by least squares, with one coefficient for both arms "
        "(CUPED).": _has_covariates(findings),
        "The critical values allow for repeated looks at the data.": findings.horizon,
    }
    return tuple(text for text, applies in paragraphs.items() if applies)


def list_assumptions(findings: Findings) -> tuple[str, ...]:
    subject = "Units" if findings.has_units else "Rows"
    assumptions = {
        f"{subject} are independent, and were assigned to the arms at random.": True,
        "The sample shows the tails that matter for the means. A rare large value that only one "
        "arm can have, and that was not observed, is not allowed for.": True,
        "The excluded rows are errors, not rare real values.": len(findings.outlier_rows),
        "The treatment cannot have changed the covariates.": _has_covariates(findings),
        "The treatment cannot have changed a unit's segment.": findings.by_segment is not None,
        "The caps were chosen without looking at the differences.": findings.metrics.caps
        is not None,
        "The sample size did not depend on earlier results.": findings.horizon is None,
        "A unit's values are final when it is first counted.": findings.horizon,
    }
    return tuple(text for text, applies in assumptions.items() if applies)


def _has_covariates(findings: Findings) -> bool:
    return any(group.width > 1 + group.is_ratio for group in findings.metrics.groups)
