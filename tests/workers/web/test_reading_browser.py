"""The worklist and operations pages in Chromium, on one worker whose settings files the tests edit."""

import io
import re
import time
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from sqlalchemy import select

from tests.support import hl7
from tests.support.board import RunningBoard, get_current_minute
from tests.support.browser import VIEWPORTS, find_serious_violations, open_page
from tests.support.commands import wait_until
from tests.support.images import build_dicom
from tocsin.store import tables

CODE_MAP_HEADER = "code,maps_to,unit\n"


@pytest.fixture(scope="module")
def board(tmp_path_factory, backbones):
    """Every frontal image has a pneumothorax."""
    directory = tmp_path_factory.mktemp("reading")
    (directory / "codes.csv").write_text(CODE_MAP_HEADER)
    with closing(RunningBoard(directory, 'code_map = "codes.csv"\nfindings.pneumothorax.threshold = 1e-4\n')) as board:
        yield board


@pytest.fixture(scope="module")
def page(board, browser):
    with open_page(browser, board.url, board.issue_token("admin", "oncall")) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


def send_image(board, number, minutes=0, **tags):
    identity = {"PatientID": f"P{number}", "PatientName": f"TEST^N{number}", "AccessionNumber": f"A{number}"}
    tags = identity | {"StudyInstanceUID": f"1.{number}"} | tags
    board.send_inputs(images=[build_dicom(minutes=get_current_minute() + minutes, **tags)])


def get_study_row(page, number):
    return page.locator(f'tr[data-row="1.{number}"]')


def assert_usable_at_every_size(page):
    assert find_serious_violations(page) == []
    for viewport in reversed(VIEWPORTS.values()):
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_open_study_follows_its_scores_its_images_and_a_quarantine(board, page):
    send_image(board, 1, ViewPosition="LL")
    page.goto("/worklist?study=1.1")
    study = page.get_by_role("region", name="Open study")
    expect(study).to_contain_text("Not scored: not a frontal view")
    expect(get_study_row(page, 1)).to_contain_text("TEST, N1")
    expect(study.get_by_role("heading").get_by_role("link")).to_have_count(0)

    send_image(board, 1)
    expect(study.get_by_role("button", name="Pneumothorax")).to_have_attribute("aria-pressed", "true")
    expect(study).to_contain_text("Another image is not scored")
    send_image(board, 1, minutes=1)
    expect(study.locator("img")).to_have_count(2)
    send_image(board, 1, ViewPosition="LL")
    page.reload()
    expect(get_study_row(page, 1)).to_contain_text("Pneumothorax")

    board.send_inputs(hl7.build_order("other", "A1", minutes=get_current_minute()))
    expect(study).to_contain_text("2 images were withdrawn as another patient's")
    expect(study.locator("img, button")).to_have_count(0)

    page.goto("/operations")
    page.get_by_role("button", name="Replay").first.press("Enter")
    expect(page.locator("#toast")).to_contain_text("quarantined: ")
    page.get_by_role("link", name="View").first.click()
    expect(page.locator("dl")).to_contain_text(re.compile(r"PatientID\s*P1.*its order\s*GH/other", re.S))


def test_a_study_is_marked_read_restored_and_returned_by_a_new_image(board, page):
    for number in (2, 3):
        send_image(board, number)
    page.goto("/worklist?study=1.2")
    heading = page.locator("#study-heading")
    for key, expected_name in (("j", "N3"), ("k", "N2"), ("m", "N3"), ("u", "N2"), ("m", "N3")):
        with page.expect_navigation(url=re.compile("/worklist"), wait_until="commit"):
            page.keyboard.press(key)
        page.wait_for_load_state()
        assert expected_name in heading.inner_text()
    page.get_by_role("link", name="Read", exact=True).click()
    expect(get_study_row(page, 2)).to_contain_text("oncall")
    expect(page.get_by_role("button", name="Put back")).to_be_visible()

    send_image(board, 2)
    page.goto("/worklist?study=1.3")
    expect(get_study_row(page, 2)).to_contain_text("New image since read")
    now = get_current_minute()
    request = hl7.build_obr(now, "A3", f4="CXR", f25="F")
    board.send_inputs(
        hl7.build_message(hl7.build_msh(minutes=now), hl7.build_pid("P3"), request, "OBX|1|TX|&IMP||Line in place.")
    )
    expect(page.locator("#study-state")).to_contain_text("It has a final report")
    expect(heading.get_by_role("button")).to_have_count(0)
    response = board.create_client("clinician").post("/api/study/read", json={"study_uid": "1.3", "read": False})
    assert response.status_code == 409
    page.goto("/discrepancies")
    expect(page.get_by_text("Does not mention it")).to_be_visible()
    assert_usable_at_every_size(page)


def test_zoom_window_and_level_apply_to_the_image_and_its_prior(board, page):
    send_image(board, 4, minutes=-3000, StudyInstanceUID="2.4")
    send_image(board, 4)
    page.goto("/worklist?study=1.4")
    assert_usable_at_every_size(page)
    page.get_by_role("button", name="No map").click()
    image, prior = page.locator(".image-frame img").all()
    assert prior.bounding_box()["y"] == image.bounding_box()["y"]

    def capture_gray_values():
        return np.asarray(Image.open(io.BytesIO(prior.screenshot())).convert("L")) / 255

    original = capture_gray_values()
    page.get_by_label("Window").fill("0.8")
    page.get_by_label("Level").fill("0.25")
    assert np.median(abs(capture_gray_values() - ((original - 0.25) / 0.8 + 0.5).clip(0, 1))) < 0.02
    width = image.bounding_box()["width"]
    page.keyboard.press("+")
    assert image.bounding_box()["width"] == prior.bounding_box()["width"] == pytest.approx(1.25 * width)


def test_a_quarantined_message_is_identified_viewed_with_an_audit_entry_and_dismissed(board, page):
    header = hl7.build_msh(minutes=7, source="GAS")
    board.send_inputs(hl7.build_message(header, hl7.build_pid(f5="<b>RENE")).replace(b"RENE", b"REN\xe9"))
    page.goto("/operations")
    feed = page.locator("#feeds tr").filter(has_text="GAS")
    expect(feed).to_contain_text("Every message quarantined")
    feed.get_by_role("link").click()
    row = page.locator("#quarantined-inputs tr[data-row]")
    expect(row).to_contain_text(re.compile(r"GAS\s+ORU\^R01\s*c7"))
    row.get_by_role("link", name="View").click()
    expect(page.locator("pre")).to_contain_text(r"<b>REN\xe9")
    assert_usable_at_every_size(page)
    clinician, input_id = board.create_client("clinician"), int(page.url.rpartition("=")[2])
    responses = [
        clinician.get(page.url),
        clinician.get("/api/quarantine/input", params={"input_id": input_id}),
        clinician.post("/api/quarantine/dismiss", json={"input_id": input_id}),
    ]
    assert [response.status_code for response in responses] == [403] * 3
    page.go_back()
    row.get_by_role("button", name="Dismiss").press("Enter")
    expect(feed).to_have_count(0)
    with board.database.read() as transaction:
        query = select(tables.audit.c.kind).where(tables.audit.c.input_id == input_id)
        kinds = transaction.fetch_column(query.order_by(*tables.audit.primary_key))
    assert list(kinds) == ["input", "view", "input", "action"]


def test_dropped_values_are_reprocessed_once_a_running_worker_has_the_new_code_map(board, page):
    def send_potassium(patient):
        obx = "OBX|1|NM|K^Potassium^L||7.1|mmol/L|||||F"
        board.send_inputs(hl7.build_oru(obx, minutes=get_current_minute(), patient=patient))

    client, code_map_path = board.create_client("viewer"), board.directory / "codes.csv"
    send_potassium("dropped")
    code_map_path.write_text(f"{CODE_MAP_HEADER}K,potasium,\n")
    wait_until(lambda: "codes.csv, line 2" in client.get("/readyz").text)
    page.goto("/operations")
    expect(page.locator(".notice")).to_contain_text("the previous ones stay in use")
    expect(page.locator("#dropped-values")).to_contain_text("1 value with an unmapped code")
    expect(page.locator("#unmapped-codes")).to_contain_text("Potassium")
    assert_usable_at_every_size(page)

    code_map_path.write_text(f"{CODE_MAP_HEADER}K,potassium,\n")
    wait_until(lambda: client.get("/api/operations").json()["workers"][0]["code_map_version"])
    # The code map applies from the next batch on. This message ends the poll that is in progress.
    board.send_inputs(hl7.build_message(hl7.build_msh(minutes=9, source="POLL"), hl7.build_pid()))
    send_potassium("mapped")
    page.reload()
    expect(page.locator("#unmapped-codes, .notice")).to_have_count(0)
    page.get_by_role("button", name="Reprocess…").press("Enter")
    for button_name, expected_text in (("Preview", "Would recover 1 value "), ("Reprocess", "Recovered 1 value ")):
        page.get_by_role("dialog").get_by_role("button", name=button_name).click()
        expect(page.locator("#reprocess-result")).to_contain_text(expected_text)
    assert client.get("/api/operations").json()["dropped"] == []
    wait_until(lambda: all(f"GH/{name}" in client.get("/api/alerts").text for name in ("dropped", "mapped")))


def test_a_first_batch_of_images_gives_no_silence_warning_and_counts_are_worded(board, page):
    def set_image_feed(observed_s):
        received_at = time.time() - 600
        values = {"messages": 40, "usual_gap_s": 1, "received": received_at, "first_received": received_at - observed_s}
        with board.database.write() as transaction:
            transaction.execute(tables.feeds.delete().where(tables.feeds.c.name == "films"))
            transaction.execute(tables.feeds.insert().values(name="films", sent=0, recorded=received_at, **values))

    admin = board.create_client("admin")
    for entry in admin.get("/api/operations").json()["quarantine"]:
        admin.post("/api/quarantine/dismiss", json={"input_id": entry["id"]})
    set_image_feed(observed_s=900)
    with board.database.write() as transaction:
        event = {"subject": "", "event_id": "", "payload": b"{}", "attempts": 0}
        transaction.execute(tables.outbox.insert().values(id=10**9, destination="pager:parked", **event))
    page.goto("/operations")
    banner = page.locator("#warnings")
    expect(banner).to_contain_text("pager has rejected 1 event.")
    assert "silent" not in banner.inner_text() and page.get_by_text("1 event rejected").is_visible()
    set_image_feed(observed_s=2 * 86400)
    expect(banner).to_contain_text("The image feed has been silent for 10 min.")
    with board.database.write() as transaction:
        transaction.execute(tables.outbox.delete().where(tables.outbox.c.id == 10**9))


def test_a_changed_policy_applies_without_a_restart_and_other_settings_ask_for_one(board, page):
    def get_worker():
        return client.get("/api/operations").json()["workers"][0]

    client, settings = board.create_client("viewer"), board.config_path.read_text()
    policy_version = get_worker()["policy_version"]
    board.config_path.write_text(f'{settings}mode = "live"\ncritical_values.potassium.enabled = false\n')
    assert wait_until(lambda: get_worker()["needs_restart"]) and get_worker()["policy_version"] == policy_version
    page.goto("/operations")
    expect(page.locator(".notice")).to_contain_text("A restart is needed for the change to mode")
    board.config_path.write_text(f"{settings}critical_values.potassium.enabled = false\n")
    wait_until(lambda: get_worker()["policy_version"] != policy_version)
    board.send_inputs(hl7.build_results(get_current_minute(), "reloaded", potassium=7.2, glucose=600))
    stories = client.get("/api/patient", params={"key": "GH/reloaded"}).json()["stories"]
    assert [alert["condition"] for story in stories for alert in story["alerts"]] == ["critical_glucose"]
