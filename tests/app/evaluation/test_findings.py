from app.evaluation.report.findings import findings, untested


def compared(result):
    return {"against": {"overall": {"result": result}}}


def group(name, result, predicted=0.1, observed=0.1, queries=500):
    means, gap = {"predicted": predicted, "observed": observed}, predicted - observed
    figures = {"metrics": {"skill": compared(result)}, "means": means, "bias_interval": [gap - 0.02, gap + 0.02]}
    return {"group": name, "queries": queries, **figures}


def evaluation(at_default_size, groups):
    details = {"skill": compared(at_default_size), "predicted": 0.1, "observed": 0.1, "bias_interval": [-0.01, 0.01]}
    outcomes = {"outcomes": {"died": compared("better")}, "outcome_details": {"died": details | {"groups": groups}}}
    rest = {"metrics": {}, "treatments": None, "events": {}, "outcome_cohort": 200, "groups": groups}
    return {"retrieval": outcomes | rest, "prediction": None, "settings": {"labels": "medications"}}


def test_a_finding_names_the_groups_for_which_an_answer_does_not_hold():
    groups = [
        group("Sex: female", "better"),
        group("Sex: male", "worse"),
        group("Age: 18-44", "better", predicted=0.05, observed=0.002),
        group("Age: 80+", "unclear", predicted=0.18, observed=0.29),
    ]
    (found,) = findings(evaluation("better", groups))
    assert found.notes == [
        "Worse for: sex male.",
        "No clear gain for: age 80+.",
        "Too few cases to judge for: age 18-44.",
        "It runs low for age 80+: cohorts stated 0.180, and 0.290 was observed.",
    ]
    assert untested(evaluation("better", groups)) == ["age 0-17", "age 45-64", "age 65-79", "main diagnosis rare"]


def test_a_finding_says_when_only_a_large_cohort_shows_a_gain():
    (found,) = findings(evaluation("unclear", [group("Sex: male", "worse")]))
    assert found.result == "better"
    assert found.notes == ["That holds for cohorts of 200. The default of 50 is too noisy to show a gain."]
