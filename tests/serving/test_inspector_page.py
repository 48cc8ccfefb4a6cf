"""The inspector, as a person uses it."""

import contextlib
import json

import pytest
from playwright.sync_api import expect

from proxy.serving.inspector.history import MAX_REQUESTS
from tests.support.browser import inspector_address
from tests.support.events import END, ROLE, chunk, text
from tests.support.sockets import CHAT, free_port, proxy_process, ssefix

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
ANSWERS = {
    "two": text("High") + text("Low", index=1),
    "doubles": text("High", "High", " tide"),
    "thinks": text("<think>", "Hm", "</think>", "Noon"),
    "large": text("Rows:\nA\n" + "x" * 5000 + "END", "!"),
    "tidied": ROLE + text("Noon"),
    "old": chunk({"function_call": {"name": "tide", "arguments": "{}"}}),
    "long": text(*(f" t{number}" for number in range(20_000))),
}


def script(asked):
    if b"developer" in asked.body:
        return asked.answer({"error": "Unexpected message role."}, 400)
    if asked.json["model"] == "hangs":
        asked.write(ROLE + text("No"))
        return asked.hang()
    answer = ANSWERS.get(asked.json["model"], text("So", MARKUP.replace(" ", "/")))
    return asked.write(ROLE + answer + END)


@pytest.fixture
def client(upstream, serve):
    return serve("--upstream", upstream(script).url, "--inspect")


@pytest.fixture
def page(chromium, client):
    with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console",
            lambda message: "Security Policy" in message.text and problems.append(message.text),
        )
        page.on(
            "request",
            lambda request: client.url not in request.url and problems.append(request.url),
        )
        page.goto(inspector_address(client))
        expect(page.locator("#empty")).to_contain_text("No requests yet")
        yield page
    assert not problems


def rows(page):
    return page.locator("#requests button")


def test_a_faulty_stream_appears_live_and_opens_to_before_and_after(page, client, tmp_path):
    client.hear(model="doubles")
    expect(rows(page)).to_contain_text("first_token_echo")
    rows(page).click()
    deltas = page.locator(".before .is-content .delta:not(.blank)")
    expect(deltas).to_have_text(["High", "High", " tide"])
    expect(page.locator(".after .is-content .delta:not(.blank)")).to_have_text(["High", " tide"])
    expect(page.locator(".before mark")).to_have_text("High")
    expect(page.locator(".before .rule")).to_have_text("first_token_echo")
    expect(page.locator("figure path")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_text("Download recording").click()
    replayed = json.loads(ssefix("replay", "--json", download.value.path()).out)
    assert replayed["message"]["content"] == "High tide"


def test_markup_in_an_answer_or_a_name_stays_text(page, client):
    client.hear(model=MARKUP, messages=[{"role": "developer", "content": MARKUP}])
    rows(page).click()
    expect(page.locator(".title h2")).to_have_text(MARKUP)
    expect(page.locator(".after").first).to_contain_text("<b>bold</b>")
    expect(page.locator(".mended pre")).to_contain_text('"role": "system"')
    assert (page.locator("b, nav img, main img").count(), page.title()) == (0, "ssefix inspector")


def test_a_hint_has_a_line_to_copy(page, client):
    client.hear(model="thinks")
    rows(page).click()
    page.get_by_label("Copy: Flag").click()
    expect(page.get_by_label("Copy: Flag")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "--rule think_tags"


def test_the_list_can_be_filtered_and_holds_still_while_it_is_read(page, client):
    client.hear(model="doubles")
    rows(page).hover()
    client.hear(model="healthy")
    expect(page.locator("#more")).to_have_text("↑ 1 new")
    expect(rows(page)).to_have_count(1)
    page.locator("#more").click()
    expect(rows(page).locator("strong")).to_have_text(["healthy", "doubles"])
    page.get_by_label("Only faults").check()
    expect(rows(page).locator("strong")).to_have_text(["doubles"])
    page.get_by_label("Model").select_option("healthy")
    expect(page.locator("#empty")).to_contain_text("Nothing fits the filter")


@pytest.mark.parametrize("approach", ["pointer", "keyboard"])
def test_the_button_for_new_requests_stays_while_one_moves_to_it(page, client, approach):
    client.hear(model="doubles")
    rows(page).hover()
    client.hear(model="healthy")
    expect(page.locator("#more")).to_have_text("↑ 1 new")

    if approach == "pointer":
        page.get_by_label("Model").hover()
    else:
        rows(page).press("Shift+Tab")
        expect(page.locator("#more")).to_be_focused()
        page.locator("#detail").hover()
    client.hear(model="thinks")

    expect(page.locator("#more")).to_have_text("↑ 2 new")
    expect(page.locator("#more")).to_be_visible()
    expect(rows(page)).to_have_count(1)


def test_new_requests_appear_when_the_pointer_leaves_the_column(page, client):
    client.hear(model="doubles")
    rows(page).hover()
    client.hear(model="healthy")
    expect(page.locator("#more")).to_have_text("↑ 1 new")
    page.get_by_label("Model").hover()
    page.locator("#detail").hover()
    expect(rows(page)).to_have_count(2)
    expect(page.locator("#more")).to_be_hidden()


def test_the_keyboard_alone_will_do_in_a_narrow_window(page, client):
    page.set_viewport_size({"width": 360, "height": 640})
    client.hear(model="doubles"), client.hear(model="thinks")
    expect(rows(page)).to_have_count(2)
    for key in (*["Tab"] * 5, "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".before mark")).to_have_text("High")
    assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    page.keyboard.press("Escape")
    expect(rows(page).last).to_be_focused()


def test_two_choices_stand_apart_and_new_rows_take_no_focus(page, client):
    client.chat(model="two", n=2)
    rows(page).click()
    expect(page.locator(".before .is-content .text")).to_have_text(["High", "Low"])
    page.locator("main").hover()
    client.hear(model="doubles")
    expect(rows(page)).to_have_count(2)
    expect(rows(page).last).to_be_focused()


def test_a_long_answer_is_folded(page, client):
    client.hear(model="long")
    rows(page).click()
    expect(page.locator(".after")).to_contain_text("t19999", timeout=30_000)
    assert page.locator(".delta").count() < 500
    page.locator(".after .fold").click()
    expect(page.locator(".after")).to_contain_text("t1100")


def test_the_page_says_when_it_lacks_the_token_or_the_proxy(page, client):
    client.hear(model="doubles")
    (other := page.context.new_page()).goto(f"{client.url}/_ssefix")
    expect(other.locator("#notice")).to_contain_text("needs a token")
    expect(rows(other)).to_have_count(0)
    client.process.terminate()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    assert client.process.wait(5) == 0  # an open page does not hold up the drain


def test_routine_is_no_fault_and_the_filters_stay_in_the_address(page, client):
    for model in ("doubles", "tidied", "thinks"):
        client.hear(model=model)
    names = rows(page).locator("strong")
    page.get_by_label("Only faults").check()
    expect(names).to_have_text(["thinks", "doubles"])
    page.get_by_label("Outcome").select_option("Repaired")
    page.get_by_label("Rule").select_option("first_token_echo")
    page.reload()
    expect(names).to_have_text(["doubles"])
    expect(page.get_by_label("Rule")).to_have_value("first_token_echo")


def test_a_repair_that_leaves_the_text_alone_shows_its_difference(page, client):
    request_id = client.chat(model="tidied").headers["x-request-id"]
    expect(rows(page)).to_contain_text(request_id)
    rows(page).click()
    expect(page.locator(".title .verdict")).to_have_text("OK, tidied")
    page.locator("button.rule-row").click()
    expect(page.locator(".taken pre")).to_contain_text('"role":"assistant"')
    expect(page.locator(".made pre")).not_to_contain_text("role")


def test_a_large_delta_is_folded_and_its_line_breaks_stand_in_their_place(page, client):
    client.hear(model="large")
    rows(page).click()
    delta = page.locator(".before .delta:not(.blank)").first
    expect(delta.locator(".break")).to_have_count(2)
    delta.locator(".fold").click()
    assert delta.text_content() == "Rows:\nA\n" + "x" * 5000 + "END"


def test_a_call_in_the_old_form_is_shown(page, client):
    client.chat(model="old")
    rows(page).click()
    expect(page.locator(".before .is-call")).to_contain_text("tide {}")
    expect(page.locator(".call strong")).to_have_text("tide")


def test_eight_tabs_all_stay_live(page, client):
    tabs = [page.context.new_page() for _ in range(7)]
    for tab in tabs:
        tab.goto(page.url)
    client.hear(model="doubles")
    for tab in (page, *tabs):
        rows(tab).click()
        expect(tab.locator(".before mark")).to_have_text("High")


def test_the_open_row_stays_in_view(page, client):
    client.hear(model="doubles")
    rows(page).click()
    page.locator("main").hover()
    for _ in range(20):
        client.hear(model="tidied")
    expect(page.locator("#requests li").nth(8)).to_be_attached()
    expect(page.locator('[aria-current="true"]')).to_be_in_viewport()


def test_a_row_that_was_pushed_out_says_so(page, client):
    with contextlib.closing(client.open(model="hangs")):
        expect(rows(page)).to_contain_text("Running")
        rows(page).hover()
        for _ in range(MAX_REQUESTS):
            client.request("POST", CHAT, b"{}")
        expect(rows(page)).to_contain_text("No longer kept")
        rows(page).click()
        expect(page.locator("main")).to_contain_text("This request is no longer kept")


def test_a_restart_under_an_open_page(page, client, tmp_path):
    with contextlib.closing(client.open(model="hangs")):
        rows(page).click()
        expect(page.locator(".title .verdict")).to_have_text("Running")
        client.process.kill()
        client.process.wait()
    expect(page.locator(".verdict")).to_have_text(["End unknown"] * 2)

    arguments = ["--upstream", f"http://127.0.0.1:{free_port()}", "--inspect"]
    with proxy_process(tmp_path / "again.log", *arguments, port=client.port) as again:
        expect(page.locator("#notice")).to_contain_text("ssefix has restarted", timeout=10_000)
        expect(rows(page)).to_have_count(0)
        page.goto(inspector_address(again))
        expect(page.locator("#connection")).to_have_text("Live")
