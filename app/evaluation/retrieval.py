"""Retrieval's scores: the service's own ranking beside TF-IDF's, and whether its cohorts' figures come true."""

from collections.abc import Callable, Sequence
from typing import cast

from typing_extensions import TypedDict

from app.evaluation.cohorts import Treatments, score_outcomes, score_treatments
from app.evaluation.comparison import Compared, Scores, compare
from app.evaluation.events import EventReport, SourcedRecord, has_times, score_events
from app.evaluation.groups import Forecast, Group, Grouping, by_group
from app.evaluation.parallel import in_parallel
from app.indexing.encoding import decode
from app.query.cohort import SMALL
from app.query.rank import Ranking, index_of, rank
from app.query.retrieve import COHORT
from ehr.encounter import Encounter, Record
from ehr.terminology.trees import Terminology
from index.search import Index
from model.baselines import TfIdf, categories
from model.likeness import Likeness
from model.metrics import OUTCOME_COHORT, Rankings, RetrievalTruth, average
from model.retrieval.brief import brief
from model.retrieval.retriever import Retriever
from model.retrieval.score import SIMILARITY
from model.training import Progress

DEPTHS = (1, 2, 5, 10, 20, 50, 100)
_STAGE = "Scoring retrieval"


class EncodedRecord(SourcedRecord, total=False):
    """A stored record, with the store's encoding of it by the model that is being scored."""

    encoding: bytes | None


class RetrievalReport(TypedDict):
    """`brief` has the metrics of the same queries as a clinician would type them.

    `warned` has the share of the queries that get each of two warnings, and so have the `means` of each group.
    `outcomes` are scored on cohorts of `outcome_cohort`, and `outcome_details` on those of the default size.
    """

    queries: int
    unusable: int  # test encounters in which the model could read nothing, left out for every method
    metrics: dict[str, Compared]
    brief: dict[str, Compared]
    warned: dict[str, float | None]
    treatments: Treatments | None
    outcome_queries: int
    outcome_cohort: int
    outcomes: dict[str, Compared]
    outcome_details: dict[str, Forecast]
    events: dict[str, EventReport]
    precision_recall: dict[str, list[dict[str, float]]]
    groups: list[Group]


def score_retrieval(
    retriever: Retriever,
    stored: Sequence[Record],
    tested: Sequence[Record],
    queries: Sequence[Record],
    more: Sequence[Record],
    terminology: Terminology,
    progress: Progress,
) -> RetrievalReport | None:
    """`tested` has all the records of the queries' patients. `more` are further queries, for the outcomes alone."""
    asked = list(filter(retriever.features.usable, queries))
    if not stored or not asked:
        return None
    progress(_STAGE, 0.0)
    stored_patients = len({record["patient_id"] for record in stored})
    # A cohort that is most of a small store would only repeat the overall figure.
    cohort, depth = min(OUTCOME_COHORT, max(SMALL, stored_patients // 5)), min(max(DEPTHS), stored_patients)
    briefs = [brief(query, retriever.reader) for query in asked]
    # Stored procedures carry hindsight, and so would the query's. An outcome is judged without them.
    everyone = [query for query in (*asked, *more) if query.get("outcomes") or has_times(query)]
    early: list[Encounter] = [{**query, "procedures": []} for query in everyone]

    def baseline(_: Progress) -> tuple[RetrievalTruth, list[Rankings]]:
        tfidf = TfIdf(stored, terminology, retriever.settings.labels)
        found = [list(tfidf.neighbors(own, k)) for own, k in ((asked, depth), (briefs, depth), (early, cohort))]
        return retrieval_truth(retriever.label_set, stored, asked, terminology), [*found]

    with in_parallel(baseline, len(stored), progress) as baseline_result:
        index = _index(retriever, stored)

        def ranked(own: Sequence[Encounter], k: int, size: int) -> list[Ranking]:
            return [rank(retriever, index, query, k, size) for query in retriever.queries(own)]

        with in_parallel(lambda _: _large_cohorts(ranked(early, 0, cohort)), len(stored), progress) as cohorts_result:
            progress(_STAGE, 0.3)
            answers, brief_answers = ranked(asked, depth, COHORT), ranked(briefs, depth, 0)
            progress(_STAGE, 0.6)
            likeness, own_cohorts = Likeness(stored, retriever.features), cohorts_result()
        truth, (tfidf_full, tfidf_brief, tfidf_cohorts) = baseline_result()

    def scores_of(own: Sequence[Encounter], found: dict[str, Rankings]) -> Scores:
        alike = likeness.scores(own, found)
        return {method: alike[method] | truth.scores(found[method]) for method in found}

    progress(_STAGE, 0.8)
    found = {"model": [answer.ids for answer in answers], "tfidf": tfidf_full}
    scores = scores_of(asked, found)
    brief_scores = scores_of(briefs, {"model": [answer.ids for answer in brief_answers], "tfidf": tfidf_brief})
    cohorts = {"model": own_cohorts, "tfidf": tfidf_cohorts}
    patients, depths = [query["patient_id"] for query in asked], [k for k in DEPTHS if k <= depth]
    grouping = Grouping(stored, tested)
    members, everyones_groups = grouping.members(asked), grouping.members(everyone)
    outcomes, details = score_outcomes(stored, everyone, cohorts, cohort, everyones_groups)
    warned = {
        "small_cohort": average([len(it.cohort) < SMALL for it in answers]),
        "no_close_match": average(
            [it.scores[0, SIMILARITY] < retriever.close or not it.anyone_comparable for it in answers]
        ),
    }
    report: RetrievalReport = {
        "queries": len(asked),
        "unusable": len(queries) - len(asked),
        "metrics": compare(scores, patients),
        "brief": compare(brief_scores, patients),
        "warned": {code: share.mean() for code, share in warned.items()},
        "treatments": score_treatments(truth, _large_cohorts(answers), patients, members),
        "outcome_queries": len(everyone),
        "outcome_cohort": cohort,
        "outcomes": outcomes,
        "outcome_details": details,
        "events": score_events(stored, tested, everyone, cohorts, terminology, everyones_groups),
        "precision_recall": {method: truth.precision_recall(rankings, depths) for method, rankings in found.items()},
        "groups": by_group(scores, warned, patients, members),
    }
    progress(_STAGE, 1.0)
    return report


def _index(retriever: Retriever, stored: Sequence[Record]) -> Index:
    """Only the active model's encodings are sure to be in the store."""
    encodings = [cast(EncodedRecord, record).get("encoding") for record in stored]
    if all(encodings):
        return Index.of(decode(list(enumerate(encodings)), retriever.bits // 8))
    return index_of(retriever, stored)


def retrieval_truth(
    label_set: Callable[[Record], set[str]],
    stored: Sequence[Record],
    queries: Sequence[Record],
    terminology: Terminology,
) -> RetrievalTruth:
    labels = ([tuple(label_set(record)) for record in records] for records in (stored, queries))
    diagnoses = ([categories(record, terminology) for record in records] for records in (stored, queries))
    return RetrievalTruth(*labels, *diagnoses)


def _large_cohorts(answers: Sequence[Ranking]) -> Rankings:
    """A small cohort is served with a warning, so it counts as giving no figure."""
    return [it.cohort if len(it.cohort) >= SMALL else [] for it in answers]
