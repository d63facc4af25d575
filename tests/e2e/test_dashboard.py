"""The dashboard, in headless Chromium."""

import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.continuity import held, swap
from tests.e2e.scripted import scripted
from tests.e2e.support import PATIENCE_S, serve, wait_until
from tests.e2e.test_monitoring import ENDLESS, SLOW, TEXT
from tests.fixtures.media import TALL, chat_part, picture, sound
from tests.fixtures.tool_templates import TEMPLATES

expect.set_options(timeout=1000 * PATIENCE_S)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda request: (
                request.url.startswith("http://127.0.0.1:") or faults.append(request.url)
            ),
        )
        yield page
        assert faults == []


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def drop(page, name, data, media_type="image/png"):
    files = page.evaluate_handle(
        """([name, bytes, type]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
            return transfer;
        }""",
        [name, list(data), media_type],
    )
    page.dispatch_event("#experts", "drop", {"dataTransfer": files})


def contents_sent(page, text):
    with page.expect_request("**/v1/chat/completions") as request:
        send(page, text)
    return [message["content"] for message in request.value.post_data_json["messages"]]


def test_a_chat_changes_the_map_and_can_be_stopped(page, tiny_model):
    with serve(
        tiny_model, "--expert-cache", "50%", "--api-key", "sesame", "--context", "64"
    ) as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#resident")).to_contain_text("of 17 in RAM")
        drawing = "document.querySelector('#map').toDataURL()"
        before = page.evaluate(drawing)
        send(page, "Hello")
        expect(page.locator(".note")).to_contain_text("a second")
        assert page.locator(".assistant > div").inner_text()
        wait_until(lambda: page.evaluate(drawing) != before, "the map to change")
        page.locator("#map").press("ArrowRight")
        expect(page.locator("#cell")).to_contain_text("Layer 0, expert 0")

        page.get_by_role("button", name="Attach").click()
        expect(page.get_by_role("alert")).to_have_text("This model takes no images or sounds.")
        drop(page, "a.png", picture((8, 8)))
        expect(page.get_by_role("alert")).to_contain_text("a.png is not attached: this model takes")

        compute = server.call("/status", **{"x-api-key": "sesame"})["services"]["compute"]["pid"]
        page.get_by_text("New chat").click()
        with held(compute):
            send(page, "Again")
            page.get_by_role("button", name="Stop").click()
            expect(page.locator(".note")).to_have_text("Stopped.")
        os.kill(compute, signal.SIGKILL)
        expect(page.locator("#compute span")).to_have_text("1 restart")


def test_a_prefill_shows_its_progress_and_a_swap_is_no_restart(page, tiny_model):
    with serve(tiny_model, *SLOW) as server, server.open(TEXT, ENDLESS):
        assert swap(server).returncode == 0
        page.goto(server.url)
        expect(page.locator("#requests .prefill")).to_have_text(
            re.compile(r"[\d,]+ of 130,000 tokens · [\d.]+ tok/s · about .* left")
        )
        assert float(page.locator("#prefill p").inner_text()) > 0
        expect(page.locator("#speed p")).to_have_text("–")  # noqa: RUF001
        expect(page.locator("#room")).to_contain_text("130,000 in use")
        expect(page.locator("#compute span")).to_have_text("0 restarts, 1 swap")


def test_what_a_model_says_is_never_markup(page, tool_model):
    markup = '<script>document.title = "run"</script><img src=x onerror=alert(1)>'
    with scripted(tool_model, TEMPLATES["hermes"], "--alias", "<i>m</i>") as script:
        script.say(f"<think>{markup}</think>{markup} `{markup}`\n```html\n{markup}\n```")
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(script.server.url)
        send(page, markup)
        expect(page.locator(".note")).to_contain_text("a second")
        expect(page.locator("#model")).to_have_text("<i>m</i>")
        expect(page.locator("details div")).to_be_hidden()
        for selector in (".user", "details div", "pre", "code"):
            assert page.locator(selector).text_content() == markup
        assert page.locator("#messages script, #messages img").count() == 0
        assert page.title() == "Larder"
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_images_are_picked_dropped_and_pasted_and_a_refused_one_is_left_behind(page, tower):
    first, second, markup = picture(TALL), picture((40, 30)), "<i>a.png"
    waiting, refusals = page.locator("#tray img"), page.get_by_role("alert")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    with serve(tower("qwen3_5_moe"), "-n", "4", "--temperature", "0") as server:
        page.goto(server.url)
        expect(page.locator("#model")).not_to_be_empty()
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Attach").press("Enter")
        chooser.value.set_files({"name": markup, "mimeType": "image/png", "buffer": first})
        drop(page, "b.png", second)
        page.evaluate(
            """(bytes) => navigator.clipboard.write([new ClipboardItem(
                { "image/png": new Blob([new Uint8Array(bytes)], { type: "image/png" }) })])""",
            list(second),
        )
        page.keyboard.press("Control+V")
        expect(waiting).to_have_count(3)
        page.get_by_role("button", name="Remove image.png").press("Enter")
        for name, data, media_type, cause in [
            ("a.heic", first, "image/heic", "not a JPEG, PNG, WebP or GIF"),
            ("a.png", b"", "image/png", "empty"),
            (markup, b"text", "image/png", f"{markup} is not attached: it is damaged"),
            ("a.WAV", sound(100), "audio/wav", "this model takes no sounds"),
        ]:
            drop(page, name, data, media_type)
            expect(refusals).to_contain_text(cause)

        with held(server.pid("compute")):
            send(page, "Why?")
            page.get_by_role("button", name="Stop").click()
            expect(waiting).to_have_count(2)
        asked = [chat_part(item) for item in (first, second, "Why?")]
        assert contents_sent(page, "Why?") == [asked]
        expect(page.locator(".note").last).to_contain_text("a second")
        expect(waiting).to_have_count(0)
        expect(page.locator(".user").last.get_by_alt_text(markup)).to_have_js_property(
            "naturalWidth", TALL[0]
        )

        drop(page, "thin.png", picture((500, 2)))  # which a browser shows, and Qwen cannot take
        send(page, "")
        expect(page.locator(".failed")).to_contain_text(
            re.compile("^thin.png .*\nThe chat goes on")
        )
        question, _, last = contents_sent(page, "And?")
        assert (question, last) == (asked, "And?")
        expect(page.locator(".note").last).to_contain_text("a second")


def test_each_gpu_has_a_line(page, tiny_model, larder_on_shim):
    flags = ("--gpu-memory", "16M", "--prefill-chunk", "16")
    with serve(tiny_model, *flags, program=larder_on_shim, env={"SHIM_GPUS": "0 1"}) as server:
        server.score(list(range(5, 45)), 2)  # which reads every expert
        page.goto(server.url)
        expect(page.locator("#gpus .on")).to_contain_text("17 experts")
        expect(page.locator("#gpus .off")).to_contain_text("GPU cuda:1 · off: cannot")
        page.locator("#map").press("ArrowRight")
        expect(page.locator("#cell")).to_contain_text("in VRAM")
