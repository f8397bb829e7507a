"""An evaluation as one HTML page that needs no other file, no script and no network."""

from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from app.codebook.labels import spelt_out
from app.evaluation.comparison import BASELINES, MIN_PATIENTS, figure
from app.evaluation.evaluate import Evaluation
from app.evaluation.report import charts, findings, metrics
from app.query.cohort import SMALL
from app.query.retrieve import COHORT
from model.likeness import RARE


def render(evaluation: Evaluation) -> str:
    environment = Environment(
        loader=PackageLoader("app.evaluation", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        baselines=BASELINES,
        figure=figure,
        charts=charts,
        min_patients=MIN_PATIENTS,
        default_cohort=COHORT,
        small_cohort=SMALL,
        rare=RARE,
        words=metrics.in_words(evaluation["settings"]["labels"]),
        findings=list(findings.findings(evaluation)),
        result_within=findings.result_within,
        untested=findings.untested(evaluation),
        now=datetime.now().astimezone(),
    )
    environment.filters.update(thousands="{:,}".format, spelt_out=spelt_out)
    return environment.get_template("report.html").render(evaluation)
