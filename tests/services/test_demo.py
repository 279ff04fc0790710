"""Tests the demo in Chromium, installed from a wheel outside the checkout."""

import re
import site
import subprocess
import sys
import venv
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser import auditor, chromium, faults_of
from tests.support.processes import ROOT, Installation, until

pytestmark = pytest.mark.services
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    venv.create(folder / "venv")
    python = folder / "venv" / "bin" / "python"
    install = ["--python", python, "install", "--no-index", "--no-deps", *folder.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    # Lends it our dependencies, but not the checkout: .pth files do not chain.
    (packages,) = (folder / "venv").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    installed = Installation(folder, python.parent, DATABASE_URL=f"sqlite:///{folder}/real.sqlite3")
    with installed.serving("--demo") as served:
        served.token = installed.run("token", "ci", "--demo").stdout.strip()
        served.folder = folder
        served.installed = installed
        yield served


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(demo, browser):
    with browser.new_context(viewport={"width": 1280, "height": 700}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        errors, requests = [], []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(demo.url)
        yield page
        assert errors == []
        assert [url for url in requests if not url.startswith((demo.url, "data:", "blob:"))] == []


def sign_in(page, words="an admin"):
    with page.expect_navigation():
        page.get_by_role("button", name=f"Sign in as {words}").click()
    expect(page.locator(".tree")).to_be_visible()


def test_signing_in_leads_to_the_page_that_was_asked_for(page, demo):
    asked = f"{demo.url}/workloads/?cluster=demo-volcano&state=pending"
    page.goto(asked)

    with page.expect_navigation():
        page.get_by_role("button", name="Sign in as a member").click()

    assert page.url == asked


def test_the_organisation_is_believable_has_a_week_of_history_and_keeps_moving(demo):
    queues = demo.rows("cluster-queues/?cluster=demo")
    history = demo.request(f"{queues[-1]['url']}history/?page_size=1000").json()
    workloads = demo.rows("workloads/?cluster=demo")

    assert (len(queues), [row["name"] for row in queues if row["state"] == "broken"]) == (
        13,
        ["genomics"],
    )
    assert {(row["name"], row["parent"], row["implicit"]) for row in demo.rows("cohorts")} >= {
        ("language", "research", False),
        ("data", None, True),
    }
    assert any(quota["borrowed"] for row in history["results"] for quota in row["quotas"])
    assert any("Preempted" in row["evictions"] for row in workloads)
    assert datetime.fromisoformat(history["results"][0]["at"]) < datetime.now(UTC) - timedelta(
        days=7
    )
    until(
        lambda: (
            demo.rows("workloads/?cluster=demo&state=pending&state=admitted")
            != [row for row in workloads if row["state"] in ("pending", "admitted")]
        ),
        seconds=300,
    )


def test_the_volcano_cluster_has_a_tree_every_kind_of_work_and_a_week_of_history(demo):
    queues = {row["name"]: row for row in demo.rows("cluster-queues/?cluster=demo-volcano")}
    history = demo.request(f"{queues['climate']['url']}history/?page_size=1000").json()["results"]
    workloads = demo.rows("workloads/?cluster=demo-volcano")

    assert {row["name"]: row["parent"] for row in demo.rows("cohorts/?cluster=demo-volcano")} == {
        "root": None,
        **dict.fromkeys(("autonomy", "platform", "science"), "root"),
    }
    assert (queues["mapping"]["state"], queues["astronomy"]["state"]) == ("closing", "closed")
    assert {row["job"]["kind"] for row in workloads} == {"Job", "Pod", "Deployment"}
    assert {row["state"] for row in workloads} >= {"pending", "reserved", "admitted", "finished"}
    assert any(quota["borrowed"] for row in history for quota in row["quotas"])
    assert datetime.fromisoformat(history[0]["at"]) < datetime.now(UTC) - timedelta(days=7)


def test_doctor_finds_nothing_missing_in_either_cluster(demo):
    said = demo.installed.run("doctor", "--demo").stdout

    assert set(re.findall(r"^Cluster (.+)", said, re.M)) == {"demo", "demo-volcano"}
    assert set(re.findall(r"^  (\w+)", said, re.M)) == {"ok"}
    assert "unknown" not in said


def test_its_data_is_kept_apart(demo):
    assert [path.relative_to(demo.folder) for path in demo.folder.rglob("*.sqlite3")] == [
        Path("home/demo/queuedeck.sqlite3")
    ]


def test_an_admin_goes_down_to_a_workload_sees_a_chart_pauses_and_resumes(page):
    sign_in(page)
    page.get_by_role("button", name="Contents of genomics", exact=True).click()
    page.get_by_role("button", name="Contents of genomics/folding").click()
    page.locator("tr.workload a").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Pending")
    expect(
        page.get_by_text("it lists a flavor, a kind of node, that does not exist (b200)")
    ).to_be_visible()

    page.goto(page.url.split("/workloads/")[0])
    page.get_by_role("link", name="vision", exact=True).click()
    page.get_by_label("Week").check()
    for chart in ("quota", "counts"):
        expect(page.locator(f"[data-chart={chart}] .js-line").first).to_have_attribute(
            "d", re.compile(r"(H[\d.]+V[\d.]+){5}")
        )
    assert page.url.endswith("?range=week")

    for action, state in (("Pause", "Paused"), ("Resume", "Open")):
        page.get_by_role("link", name=f"{action} queue").click()
        expect(page.get_by_text("system:serviceaccount:queuedeck:demo")).to_be_visible()
        page.get_by_label("Reason").fill("Trying it out")
        page.get_by_role("button", name=f"{action} vision").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(state)


def test_an_admin_goes_from_all_clusters_down_to_a_gang_and_closes_its_queue(page):
    sign_in(page)
    heading = page.get_by_role("heading", level=1)
    page.get_by_label("Cluster: demo").click()
    page.get_by_role("link", name="Overview of all clusters").click()
    page.get_by_role("main").get_by_role("link", name="demo-volcano").click()
    page.get_by_role("button", name="Contents of perception", exact=True).click()
    page.get_by_role("button", name="Contents of namespace vision in perception").click()
    partial = page.locator("tr.workload", has_text=re.compile("[4-7] of 8 pods"))
    partial.get_by_role("link").first.click()  # It may have gained the rest by the next page.
    expect(heading).to_contain_text(re.compile(r"vcjob\s+Running\s+[4-8] of 8 pods \(minimum 4\)"))

    page.locator(".facts").get_by_role("link", name="perception").click()
    page.get_by_role("link", name="Close queue", exact=True).click()
    page.get_by_label("Reason").fill("Moving to new nodes")
    page.get_by_role("button", name="Close perception").click()

    expect(heading).to_contain_text("Closing")
    entry = page.get_by_role("listitem").filter(has_text="by demo-admin: Moving to new nodes")
    expect(entry).to_contain_text("Open → Closing")
    expect(entry).to_contain_text("Succeeded")


def test_an_admin_shrinks_a_queue_and_it_resumes_by_itself(page, demo):
    """Four short jobs always hold half of what speech has on t4."""
    sign_in(page)
    heading = page.get_by_role("heading", level=1)
    page.get_by_role("link", name="speech", exact=True).click()
    page.get_by_role("link", name="Shrink safely").click()
    page.get_by_role("link", name="t4 · nvidia.com/gpu").click()
    page.get_by_label("Nominal quota").fill("4")
    page.get_by_label("Nominal quota").press("Enter")
    expect(page.locator("#preview")).to_contain_text("16 → 4")
    page.get_by_label("Reason").fill("Making room")
    page.get_by_role("button", name="Shrink speech").click()

    expect(page.get_by_text("must still free up")).to_be_visible()
    assert demo.rows("cluster-queues/?name=speech")[0]["state"] == "paused"
    expect(heading).to_contain_text("Succeeded")
    assert not (found := Axe().run(page)).violations_count, found.generate_report()

    (queue,) = demo.rows("cluster-queues/?name=speech")
    (entry,) = demo.rows("audit/?what=shrink")
    nominal = {(row["flavor"], row["resource"]): row["nominal"] for row in queue["quotas"]}
    assert (queue["state"], nominal["t4", "nvidia.com/gpu"]) == ("open", 4)
    assert [step["action"] for step in entry["steps"]] == ["pause", "set-quota", "wait", "resume"]

    page.get_by_role("link", name="Undo").click()
    page.get_by_label("Reason").fill("Only trying")
    page.get_by_role("button", name="Undo the shrink").click()
    expect(page.get_by_role("status").first).to_contain_text("is now 16")


def test_a_member_copies_why_a_job_waits_and_tries_a_smaller_one(page, demo):
    sign_in(page, "a member")
    page.context.grant_permissions(["clipboard-read"])
    page.keyboard.type("/video-encoder-xl\n")

    page.get_by_role("button", name="Copy as text").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert "Needs 48 GPUs on a100; your queue can never get more than 40." in copied

    page.get_by_role("link", name="Try another size or queue").click()
    expect(page.get_by_role("heading", name="Can never fit")).to_be_visible()
    page.get_by_label("Pods").fill("5")
    page.get_by_role("button", name="Check").click()
    expect(page.get_by_role("heading", name="Waits", exact=True)).to_be_visible()


def test_all_charts_keep_a_zoom_until_a_double_click(page, demo):
    def spans():
        return page.locator("[data-chart]").evaluate_all(
            "(charts) => charts.map(({layout: {xaxis: {range: [from, to]}}}) =>"
            " Math.round((new Date(to) - new Date(from)) / 3600e3))"
        )

    sign_in(page)
    page.goto(f"{demo.url}/cluster-queues/demo/kueue/vision/")
    area = page.locator("[data-chart=quota] .xy > .nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    middle, height = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(middle, height)
    page.mouse.down()
    page.mouse.move(middle + box["width"] / 4, height, steps=5)
    page.mouse.up()
    expect(page.get_by_text("Double-click a chart")).to_be_visible()

    page.get_by_label("Flavor and resource").select_option("on-demand:cpu")  # Reloads them.
    expect(page.locator("[data-quota-name]")).to_contain_text("cpu")
    assert spans() == [6, 6, 6]

    area.dblclick(force=True)
    expect(page.get_by_text("Double-click a chart")).to_be_hidden()
    assert spans() == [24, 24, 24]


def test_a_click_on_a_chart_or_the_picker_leads_to_the_past_and_links_stay_there(page, demo):
    def shown_time():
        return datetime.fromisoformat(parse_qs(urlsplit(page.url).query)["at"][0])

    sign_in(page)
    page.goto(f"{demo.url}/cluster-queues/demo/kueue/vision/")
    page.locator("[data-chart=quota] .xy > .nsewdrag").click(force=True)  # Halfway through a day.
    expect(page.get_by_text("This is the past")).to_be_visible()
    clicked = shown_time()
    assert round((datetime.now(UTC) - clicked) / timedelta(hours=1)) == 12
    expect(page.get_by_role("link", name="Pause queue")).to_have_count(0)

    page.get_by_role("link", name="Workloads", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Workloads")
    assert shown_time() == clicked

    picked = (datetime.now(UTC) - timedelta(days=3)).replace(second=30, microsecond=0)
    page.get_by_label("See a past moment").click()
    expect(page.get_by_label("See this page as it was at")).not_to_have_value("")
    page.get_by_label("See this page as it was at").fill(f"{picked.astimezone():%FT%T}")
    with page.expect_navigation():
        page.get_by_role("button", name="Show", exact=True).click()
    assert shown_time() == picked

    page.get_by_role("link", name="Back to now").click()
    expect(page.get_by_text("This is the past")).to_have_count(0)


def test_the_idle_notebook_leads_to_a_chart_that_ends_at_zero_and_zooms(page, demo):
    sign_in(page)
    page.goto(f"{demo.url}/idle-gpus/?cluster=demo")
    notebook = page.get_by_role("row").filter(has_text="jupyter-lab")
    expect(notebook.locator(".forecast")).to_contain_text("render-scenes")
    notebook.get_by_role("link", name="jupyter-lab", exact=True).click()

    card = page.locator("#gpu-chart")
    area = card.locator(".xy > .nsewdrag")
    area.scroll_into_view_if_needed()
    points = card.locator("[data-chart]").evaluate("(chart) => chart.data[0].y")
    known = [point for point in points if point is not None]
    assert max(known) > 0 == known[-1]
    box = area.bounding_box()
    near_end = {"x": box["width"] * 0.9, "y": box["height"] / 2}
    area.drag_to(area, target_position=near_end, force=True, steps=5)
    expect(card).to_contain_text("Double-click a chart")


def test_last_week_fills_every_report(demo):
    usage, waits, outcomes = (
        demo.request(f"/api/v1/reports/{name}/?cluster=demo&label=team&period=last-week").json()
        for name in ("usage", "waits", "outcomes")
    )

    assert usage["observed"] == 1
    assert len({row["group"] for row in usage["results"]}) > 3
    assert all(
        any(row[name] for row in usage["totals"])
        for name in ("borrowed_hours", "idle_hours", "busy_hours", "cost")
    )
    assert all(waits["totals"][0][name] for name in ("started", "still_waiting", "p90_seconds"))
    assert outcomes["totals"][0]["lost_to_preemption"]
    assert {row["topic"] for row in demo.rows("changes")} == {"quota", "policy", "state", "cohort"}


def test_a_member_lands_on_their_own_work_and_can_browse_the_api(page, demo):
    sign_in(page, "a member")

    expect(page.locator(".tree .local-queue .name")).to_have_text(
        ["vision/notebooks", "vision/training"]
    )
    expect(page.locator("tr.workload").first).to_be_visible()
    page.goto(f"{demo.url}/?cluster=demo-volcano")
    expect(page.locator(".tree .cluster-queue .name")).to_have_text(["perception", "sandbox"])
    expect(page.locator("tr.workload").first).to_be_visible()
    page.get_by_label("Menu of").click()
    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("/api/v1/workloads/", exact=True)).to_be_visible()


def test_opened_endpoints_of_the_api_reference_are_accessible(page, demo):
    sign_in(page)
    audit = auditor(page)
    page.goto(f"{demo.url}/api/v1/docs/")
    for path in ("/api/v1/clusters/", "/api/v1/fit/"):
        page.get_by_text(path, exact=True).click()
        page.get_by_role("button", name="Try it out").click()
    expect(page.locator("#swagger-ui textarea")).to_be_visible()

    found = audit()

    assert not found.violations_count, found.generate_report()
    expect(page.get_by_role("listbox", name="ordering")).to_be_visible()


def test_a_manager_chooses_a_report_and_downloads_it(page):
    sign_in(page)
    page.get_by_role("link", name="Reports").click()
    page.get_by_label("Group by").select_option(label="team")
    expect(page.locator("thead").first).to_contain_text("team")

    with page.expect_download() as download:
        page.get_by_role("link", name="This table as CSV").click()

    assert download.value.suggested_filename.startswith("usage-by-label-")


def test_what_only_a_live_cluster_shows_is_accessible_and_fits_the_screen(page, demo):
    """test_layout.py has the other pages."""
    sign_in(page)
    queue = "/cluster-queues/demo/kueue/vision/"
    audit, faults = auditor(page), []
    for number, (path, last_to_come) in enumerate(
        [
            ("/", ".tree"),
            ("/jobs/vision/segmentation-full", ".js-line"),
            (f"{queue}actions/?action=move&amount=1&to=speech", ".soon button"),
            *((f"/reports/{name}/", ".report") for name in ("usage", "waits", "outcomes")),
            *[("/api/v1/docs/", ".opblock")] * 2,  # It has its own colours for each theme.
        ]
    ):
        assert page.goto(demo.url + path).ok, path
        page.wait_for_selector(last_to_come, state="attached")
        faults += faults_of(page, audit, is_phone=number % 2)

    assert not faults, "\n".join(faults)
