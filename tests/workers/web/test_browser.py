"""End-to-end tests of the board in Debian's Chromium."""

from playwright.sync_api import expect

from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.images import build_dicom, build_effusion_pixels
from tests.support.treatment import build_administration, build_visit


def test_live_alert_keyboard_acknowledgement_and_phrase_grounding(board, page):
    page.goto("/alerts")
    now = get_current_minute()
    board.send_inputs(
        hl7.build_adt("A01", now, "live", location="ICU^77"), hl7.build_results(now, "live", potassium=7.2)
    )
    story = page.get_by_role("article").filter(has_text="ICU 77")
    expect(story).to_contain_text("potassium 7.2 mmol/L")
    story.get_by_role("button", name="Acknowledge").press("Enter")
    expect(story).to_contain_text("acknowledged by nurse")

    bilateral_effusions = build_effusion_pixels("left").clip(build_effusion_pixels("right"))
    board.send_inputs(images=[build_dicom(bilateral_effusions, now, PatientID="live")])
    story.get_by_role("link", name="See the chest X-ray").first.click()
    for side, is_on_the_right in (("left", True), ("right", False)):
        page.get_by_label("Phrase to find").fill(f"fluid at the {side} base")
        page.keyboard.press("Enter")
        expect(page.locator("output")).to_contain_text(f"“fluid at the {side} base” scores")
        sum_alpha_script = """canvas => [0, 1].map(half => canvas.getContext("2d")
            .getImageData(half * canvas.width / 2, 0, canvas.width / 2, canvas.height).data
            .reduce((sum, value, index) => sum + value * (index % 4 == 3), 0))"""
        left, right = page.locator("canvas").evaluate(sum_alpha_script)
        assert (right > left) is is_on_the_right


def test_treatment_is_shown_and_a_condition_is_excluded_and_restored(board, page):
    now = get_current_minute()
    board.send_inputs(
        build_visit(now - 5, "DG1|1||J18.9^<i>Pneumonia</i>^I10", patient="treated"),
        build_administration(now - 4, "Phenylephrine", 2, patient="treated"),
        hl7.build_results(now, "treated", potassium=7.2),
    )
    page.goto(f"{board.url}/patient?key=GH/treated")
    expect(page.locator("dl").filter(has_text="Norepinephrine equivalent")).to_contain_text("0.2 µg/kg/min")
    expect(page.get_by_text("<i>Pneumonia</i>")).to_be_visible()
    page.get_by_role("button", name="Exclude a condition…").click()
    page.get_by_role("combobox", name="Condition").select_option("critical_potassium")
    page.get_by_label("Reason").fill("<b>haemolysed</b>")
    page.keyboard.press("Enter")
    expect(page.get_by_text("nurse: <b>haemolysed</b>")).to_be_visible()
    story = page.get_by_role("article").filter(has_text="potassium 7.2")
    expect(story).to_have_count(0)
    page.get_by_role("button", name="Alert again").press("Enter")
    expect(story).to_have_count(1)

    body = {"patient": "GH/treated", "condition": "news2", "reason": "weaning", "hours": 4}
    with board.create_client("clinician") as clinician, board.create_client("viewer", name="wall") as viewer:
        changes = ({"reason": " "}, {"hours": 169}, {"hours": 0}, {"condition": "news3"}, {"patient": "GH/none"})
        statuses = [clinician.post("/api/patient/exclusions", json=body | change).status_code for change in changes]
        assert statuses == [422, 422, 422, 404, 404]
        assert clinician.post("/api/patient/exclusions/revoke", json=body).status_code == 409
        assert viewer.post("/api/patient/exclusions", json=body).status_code == 403


def test_banner_reports_silent_feed_and_lost_connection_then_recovers(board, page):
    page.goto("/")
    warnings = page.get_by_role("alert")
    expect(warnings).to_contain_text("The feed PUMPS has never sent a message")
    board.send_inputs(hl7.build_results(get_current_minute(), "pump", heart_rate=70).replace(b"|LAB|", b"|PUMPS|"))
    expect(warnings).to_contain_text("The feed PUMPS has been silent")
    board.stop()
    expect(warnings).to_contain_text("Connection lost")
    board.start()
    expect(page.get_by_text("● Live")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
