"""The ward, patient, alert and audit pages in Chromium, with a 40-bed unit."""

import re
import time

import pytest
from playwright.sync_api import expect
from pypdfium2 import PdfDocument

from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.browser import VIEWPORTS, find_serious_violations, open_page
from tests.support.images import build_dicom
from tests.support.ward import BED_COUNT, build_admission, build_bed_results, build_unit_messages

SEPTIC_PATIENT = "GH/MRN1007"
# The elements whose content is cut off or lies outside the viewport's width.
FIND_CLIPPED_ELEMENTS = """() => [...document.querySelectorAll("html, td, th, dd, .tile > div, .tile-values")]
    .filter(item => item.scrollWidth > item.clientWidth + 1 || item.getBoundingClientRect().right > innerWidth + 1
        || (item.closest(".tile") && item.scrollHeight > item.clientHeight + 1))
    .map(item => item.outerHTML.slice(0, 80))"""
COUNT_TONE_PULSES = """window.pulseCount = 0;
    const start = OscillatorNode.prototype.start;
    OscillatorNode.prototype.start = function (time) { window.pulseCount++; start.call(this, time); };"""


@pytest.fixture(scope="module", autouse=True)
def now(board):
    minute = get_current_minute()
    board.send_inputs(
        *build_unit_messages(minute, hours=2), images=[build_dicom(minutes=minute - 90, PatientID="MRN1007")]
    )
    return minute


def format_time(minutes):
    return f"{hl7.get_time(minutes):%d %b %H:%M}"


def acknowledge_all(board, unit):
    client = board.create_client("clinician")
    for bed in client.get("/api/ward", params={"unit": unit}).json()["beds"]:
        if versions := {alert["alert_id"]: alert["version"] for alert in bed["alerts"]}:
            client.post("/api/alerts/actions", json={"verb": "acknowledge", "alerts": versions}).raise_for_status()


def test_wall_shows_every_bed_and_a_new_critical_alert_comes_first_with_a_sound(board, browser, now):
    acknowledge_all(board, "MICU")
    with open_page(browser, board.url, board.issue_token("viewer"), viewport=VIEWPORTS["wall"]) as page:
        page.add_init_script(COUNT_TONE_PULSES)
        page.goto("/wall?unit=micu")
        page.get_by_role("button", name="Sound off").click()
        expect(page.get_by_role("button", name="Sound on")).to_be_visible()
        tone_length, tiles = page.evaluate("pulseCount"), page.locator(".tile")
        expect(tiles.first).to_contain_text("✓ Tamponade")
        board.send_inputs(build_bed_results(20, now - 1, now, spo2=89, respiratory_rate=26))
        expect(tiles.first).to_contain_text("MICU 20")
        assert page.evaluate("pulseCount") == tone_length > 0
        board.send_inputs(build_bed_results(33, now, now, potassium=7.8))
        expect(tiles.first).to_contain_text(re.compile("MICU 33.*Potassium", re.DOTALL))
        assert page.evaluate("pulseCount") == 2 * tone_length

        for name in ("wall", "tablet_landscape", "tablet_portrait"):
            page.set_viewport_size(VIEWPORTS[name])
            expect(tiles.nth(BED_COUNT - 1)).to_be_in_viewport(ratio=0.99)
            expect(tiles.first).to_be_in_viewport(ratio=0.99)
            expect(page.locator("#out-of-view")).to_be_hidden()
        page.set_viewport_size(VIEWPORTS["phone"])
        expect(page.locator("#out-of-view")).to_contain_text(re.compile(r"\d\d beds out of view"))


def test_list_counts_unacknowledged_beds_that_are_out_of_view_and_keeps_its_scroll(board, page, now):
    acknowledge_all(board, "MICU")
    page.goto("/?unit=MICU")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    counter = page.locator("#out-of-view")
    expect(counter).to_contain_text("out of view, none unacknowledged")
    board.send_inputs(build_bed_results(38, now, now, potassium=7.1))
    expect(counter).to_contain_text("out of view, 1 unacknowledged")
    assert page.evaluate("scrollY") > 500
    counter.click()
    expect(page.locator("tbody tr").first.filter(has_text="MICU 38")).to_be_in_viewport()


def test_refresh_keeps_the_sideways_scroll_of_a_wide_table(board, page, now):
    def add_wide_table(route):
        region, wide_table = '<div id="stories" data-live>', '<div class="table-scroll"><svg width="5000"></svg></div>'
        route.fulfill(body=route.fetch().text().replace(region, region + wide_table), content_type="text/html")

    page.route(re.compile(r"/alerts\?"), add_wide_table)
    page.goto("/alerts?unit=CCU")
    # A refresh can replace the element between the two steps of `Locator.evaluate`.
    scroll_left = "document.querySelector('.table-scroll').scrollLeft"
    page.evaluate(f"{scroll_left} = 300")
    board.send_inputs(build_bed_results(41, now, now, potassium=7.1))
    expect(page.get_by_role("article")).to_contain_text("potassium 7.1")
    assert page.evaluate(scroll_left) == 300
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize(
    "path",
    [
        "/?unit=MICU",
        "/wall?unit=MICU",
        "/handover?unit=MICU",
        "/alerts?unit=MICU",
        "/alert?alert_id={alert_id}",
        "/search?q=castellanos",
        f"/patient?key={SEPTIC_PATIENT}",
        f"/summary?key={SEPTIC_PATIENT}",
        f"/note?key={SEPTIC_PATIENT}&name=note N0",
        f"/audit?key={SEPTIC_PATIENT}",
        "/patient?key=GH/unknown",
        "/login",
        "/worklist",
        "/discrepancies",
        "/operations",
    ],
)
def test_page_is_accessible_and_clips_nothing_at_any_size(board, page, path):
    stories = page.request.get("/api/patient", params={"key": SEPTIC_PATIENT}).json()["stories"]
    page.goto(path.format(alert_id=stories[0]["alerts"][0]["alert_id"]))
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert find_serious_violations(page) == []
    if path not in ("/worklist", "/discrepancies", "/operations"):
        for name, viewport in VIEWPORTS.items():
            page.set_viewport_size(viewport)
            page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
            assert page.evaluate(FIND_CLIPPED_ELEMENTS) == [], name


def test_sign_in_returns_to_the_page_and_the_unit_is_kept_through_a_search(board, browser):
    with open_page(browser, board.url) as page:
        page.goto("/alerts?unit=CCU")
        for token in ("mistyped", board.issue_token()):
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        expect(page).to_have_url(f"{board.url}/alerts?unit=CCU")
        for query in ("ada grunwald", "gh/mrn1007", "micu 7"):
            page.get_by_label("Find a patient").fill(query)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            expect(page.locator("tbody tr")).to_contain_text([SEPTIC_PATIENT])
        page.get_by_role("link", name="Grünwald, Ada").click()
        page.get_by_role("link", name="Ward", exact=True).click()
        expect(page.get_by_role("rowheader")).to_contain_text(["CCU", "CCU"])
        expect(page.get_by_role("rowheader")).to_have_count(2)

        # Another tab's choice must not change this one at its next refresh.
        page.context.request.get("/?unit=MICU")
        with page.expect_response(re.compile(r"/\?unit=CCU$")):
            board.send_inputs(build_bed_results(42, minute := get_current_minute(), minute, potassium=7))


@pytest.mark.parametrize(
    ("role", "token_days", "session_days"), [("viewer", 30, 30), ("viewer", None, 400), ("clinician", 30, 0.5)]
)
def test_session_of_a_wall_screen_lasts_as_long_as_its_token(board, browser, role, token_days, session_days):
    token = board.issue_token(role, expires=token_days and time.time() + token_days * 86_400)
    with open_page(browser, board.url, token) as page:
        (cookie,) = page.context.cookies()
        assert (cookie["expires"] - time.time()) / 86_400 == pytest.approx(session_days, abs=0.01)
        assert ("signed in until" in page.request.get("/wall").text()) == (role == "clinician")


def test_late_vitals_appear_with_their_time_within_the_axes(board, page, now):
    board.send_inputs(
        hl7.build_results(now - 150, "late", now, **hl7.NORMAL_VITALS | {"spo2": 100}),
        hl7.build_results(now, "late", potassium=4),
    )
    board.send_inputs(hl7.build_results(now - 65, "late", now, **hl7.NORMAL_VITALS | {"heart_rate": 138, "spo2": 100}))
    page.goto("/patient?key=GH/late")
    expect(page.locator(".vitals div").filter(has_text="Heart rate")).to_contain_text(f"138{format_time(now - 65)}")
    chart = page.locator('[data-chart="Heart rate"]')
    expect(chart).to_contain_text(f"138 {format_time(now - 65)}")
    expect(chart.locator(".markers")).to_have_attribute("d", re.compile("^(M[^M]+){2}$"))
    expect(page.locator('[data-chart="SpO₂"] .axis i')).to_have_text(["100", "90"])
    expect(page.locator('[data-chart^="Sepsis"]')).to_contain_text(format_time(now))
    expect(page.locator("#timeline h2")).to_contain_text("to now")


def test_stale_vitals_comfort_care_and_a_fallen_score_are_marked(board, page, now):
    board.send_inputs(
        build_admission(now - 200, now, "stale", "WEST^1"),
        hl7.build_results(now - 130, "stale", now, **hl7.NORMAL_VITALS),
        build_admission(now - 200, now, "hospice", "HOSPICE^1"),
        build_admission(now - 200, now, "fallen", "WEST^2"),
        hl7.build_results(now - 30, "fallen", now, **hl7.SEPTIC_VITALS),
        hl7.build_results(now - 5, "fallen", now, **hl7.NORMAL_VITALS | {"heart_rate": 112, "respiratory_rate": 22}),
    )
    for path in ("/?unit=", "/wall?unit="):
        page.goto(path)
        expect(page.locator('[data-row="GH/stale"]')).to_contain_text("⚠ 2 h old")
        expect(page.locator('[data-row="GH/hospice"]')).to_contain_text("Comfort care")
    page.goto("/patient?key=GH/stale")
    expect(page.get_by_text("The vital signs are 2 h old")).to_be_visible()
    page.goto("/patient?key=GH/hospice")
    expect(page.get_by_text("Comfort care: nothing alerts in this unit")).to_be_visible()
    page.goto("/alerts?unit=WEST")
    expect(page.locator(".alert-row").filter(has_text="NEWS2").locator("p")).to_contain_text(
        ["Latest: NEWS2 at least 4, heart rate 112", "Earlier: NEWS2 at least 14"]
    )


def test_timeline_has_each_kind_of_event_and_the_differential_links_to_its_evidence(page):
    page.goto(f"/patient?key={SEPTIC_PATIENT}")
    page.get_by_role("link", name="6 h", exact=True).click()
    expect(page.get_by_role("link", name="6 h", exact=True)).to_have_attribute("aria-current", "true")
    for kind, count in (("treatment", 3), ("image", 1), ("note", 2)):
        expect(page.locator(f'[data-lane="{kind}"] .event')).to_have_count(count)
    page.get_by_text("The events as a list").click()
    events = page.locator("#timeline-events li")
    expect(events).to_contain_text(
        ["Alert: Tamponade", "Norepinephrine 0.15 µg/kg/min", "Meropenem 1 g", "Chest X-ray"]
    )

    diagnosis = page.locator(".diagnosis").first
    diagnosis.locator("summary").click()
    expect(diagnosis.get_by_role("link", name="Its entry")).to_have_attribute("href", re.compile("orpha.net|omim.org"))
    diagnosis.get_by_role("link", name="note N0").first.click()
    expect(page.locator(".document")).to_contain_text("ectopia lentis")


def test_handover_prints_every_bed_in_order_with_a_header_on_each_sheet(page):
    page.goto("/handover?unit=")
    expect(page.get_by_text("Choose the unit")).to_be_visible()
    page.get_by_role("link", name="MICU").click()
    expect(page.locator("tbody th a")).to_have_text([f"MICU {number}" for number in range(1, BED_COUNT + 1)])
    sheets = [sheet.get_textpage().get_text_bounded() for sheet in PdfDocument(page.pdf(prefer_css_page_size=True))]
    assert all("Confidential" in sheet and "Sign out" not in sheet for sheet in sheets)
    assert all(text in "".join(sheets) for text in ("MRN1040", "Tamponade", "penicillin", "Norepinephrine", "Lactate"))


def test_alert_keeps_its_history_and_audit_finds_it_behind_650_vitals(board, page, now):
    def send_potassium(value, status):
        board.send_inputs(hl7.build_results(now - 10, "history", now, status, potassium=value))

    board.send_inputs(build_admission(now - 700, now, "history", "EAST^1"))
    send_potassium(7.8, "F")
    page.goto("/patient?key=GH/history")
    story = page.get_by_role("article")
    story.get_by_role("button", name="Snooze").click()
    expect(story).to_contain_text("snoozed until")
    story.get_by_role("button", name="Not useful").press("Enter")
    expect(story).to_contain_text("Marked not useful by nurse")
    board.send_inputs(hl7.build_adt("A02", now, "history", "EAST^2"))
    send_potassium(6.9, "C")
    expect(story).to_contain_text("potassium 6.9")
    page.once("dialog", lambda dialog: dialog.accept("<b>haemolysed</b>"))
    story.get_by_role("button", name="Resolve").press("Enter")
    expect(page.locator(".closed-alert p")).to_contain_text(["potassium 7.8", "potassium 6.9", "“<b>haemolysed</b>”"])

    board.send_inputs(*(hl7.build_results(now - age, "history", now, heart_rate=70) for age in range(650, 0, -1)))
    page.get_by_role("link", name="Why, or why not?").click()
    page.get_by_role("navigation", name="Conditions").get_by_role("link", name="Critical potassium").click()
    page.get_by_role("row").filter(has_text="Raised").get_by_role("link", name="History").click()
    expect(page.locator(".history li")).to_contain_text(
        [
            re.compile(r"Raised.*potassium 7\.8", re.DOTALL),
            re.compile(r"Snoozed by nurse until \d\d \w+ \d\d:\d\d"),
            "Marked not useful by nurse",
            "moved from EAST 1 to EAST 2",
            "potassium 7.8 mmol/L corrected to potassium 6.9 mmol/L",
            "Resolved by nurse: “<b>haemolysed</b>”",
        ]
    )
