"""Lists the current state of all patients, with one transaction per page."""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import select

from tocsin.domain.patients.chart import decode_chart
from tocsin.domain.patients.facts import AnyFact, Document, Order
from tocsin.domain.views import View, build_patient_view
from tocsin.store.charts import load_any_facts, load_open_alerts
from tocsin.store.database import Database
from tocsin.store.tables import charts

_PAGE_SIZE = 200


def iterate_patient_views(database: Database) -> Iterator[View]:
    aliases: dict[str, list[str]] = defaultdict(list)
    with database.read() as transaction:
        merges_query = select(charts.c.patient, charts.c.merged_into).where(charts.c.merged_into.is_not(None))
        for alias, surviving_id in sorted(transaction.fetch_rows(merges_query)):
            aliases[surviving_id].append(alias)
    last_patient = ""
    while True:
        with database.read() as transaction:
            bodies_query = select(charts.c.body).where(charts.c.patient > last_patient, charts.c.merged_into.is_(None))
            page = [
                decode_chart(body)
                for body in transaction.fetch_column(bodies_query.order_by(charts.c.patient).limit(_PAGE_SIZE))
            ]
            if not page:
                return
            surviving_ids = {key: chart.patient for chart in page for key in (chart.patient, *aliases[chart.patient])}
            alerts_by_patient, facts_by_patient = defaultdict(list), defaultdict[str, list[AnyFact]](list)
            for alert in load_open_alerts(transaction, surviving_ids):
                alerts_by_patient[alert.patient].append(alert)
            for fact in load_any_facts(transaction, surviving_ids, Document, Order):
                facts_by_patient[surviving_ids[fact.patient]].append(fact)
        for chart in page:
            yield build_patient_view(
                chart, aliases[chart.patient], alerts_by_patient[chart.patient], facts_by_patient[chart.patient]
            )
        last_patient = page[-1].patient
